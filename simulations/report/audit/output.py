"""What `audit` returns, and the JSON of the attacks' records."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pateraser_fl.cli.shell import json_text
from pateraser_fl.methods.registry import method_name, method_options
from pateraser_fl.scoring import score_name
from simulations.attacks.roc import FEWEST_FALSE_POSITIVES
from simulations.attacks.suite import Audit
from simulations.options.inputs import Inputs
from simulations.report.audit import sections
from simulations.report.audit.findings import GRAVE, advice, findings, unchecked
from simulations.report.document import Bullets, Report, Section, Table, Verdict
from simulations.report.render import notebook_html, plain_text, write_report
from simulations.report.reproduce import reproduce_section, settings_rows

_NOT_IN_JSON = ("curve", "resampled")  # the arrays of a `Roc`
_LIMITS = (
    "An attack shows a leak when it succeeds. When it fails, a better one may still succeed.",
    "The regression is linear in what it reads, so a method that scrambles a row otherwise can escape it.",
    "The intervals of the membership attack hold for these targets; another --seed chooses others.",
    "A true-positive rate (TPR, in %) is shown only where its false-positive rate stands for at least "
    f"{FEWEST_FALSE_POSITIVES} errors.",
    "A number counts as rebuilt within a tenth of the population's spread; other values must be exact.",
)


@dataclass(eq=False, repr=False)
class AuditResult:
    """What `audit` returns. It shows its findings and tables when printed, and in a notebook.

    Example:
        >>> result = audit(dataset="breast-cancer", only_mask=True)  # doctest: +SKIP
        >>> result.sentences()[0]  # doctest: +SKIP
        >>> result.write("audit")  # doctest: +SKIP
    """

    _inputs: Inputs
    _audit: Audit
    _command: str

    def sentences(self) -> list[str]:
        """The findings, gravest first, and then what was not attacked."""
        result = self.json()
        return [*result["findings"], *result["unchecked"]]

    def json(self) -> dict[str, Any]:
        """Every figure, as `--json` prints it. What was not attacked is None."""
        inputs = self._inputs
        audit = self._audit
        method = inputs.settings.method
        figures = record_json(audit)
        if audit.effort:
            figures |= {"headline": audit.headline(), "advice": advice(audit)}
        else:
            figures = {"mask": figures["mask"]}
        return {
            "source": inputs.source,
            "synthetic": inputs.synthetic,
            "method": method_name(method),
            "method_settings": method_options(method),
            "seed": inputs.settings.seed,
            **figures,
            "findings": list(map(str, findings(audit))),
            "unchecked": unchecked(audit, inputs.settings),
            "warnings": list(inputs.reading.warnings),
        }

    def report(self) -> Report:
        """The document that the terminal, the page and a notebook show.

        It is never green, since a failed attack proves nothing.
        """
        inputs = self._inputs
        audit = self._audit
        found = findings(audit)
        gravest = found[0]
        tone: Literal["bad", "warn", "plain"] = "plain"
        if gravest.gravity:
            tone = "bad" if gravest.gravity >= GRAVE else "warn"
        settings = replace(inputs.settings, test_share=audit.test_share)
        score = score_name(settings.schema)
        rows = [(finding.attack, finding.result, finding.evidence) for finding in found]
        table = Table(("Attack", "Result", "Evidence"), rows, text_columns=3)
        return Report(
            f"Privacy audit of method {method_name(settings.method)}",
            [
                Section("Findings, and what would help", [table, *advice(audit)]),
                Section("Did it forget?", sections.membership_blocks(audit)),
                Section("What did erasing reveal?", sections.attempts_blocks(audit)),
                Section("Defences", sections.defences_blocks(audit, score)),
                Section("What does the mask stop?", sections.mask_blocks(audit)),
                Section("Tiny shards", sections.tiny_blocks(audit, score)),
                Section("Limits", [Bullets(_LIMITS)], detail=True),
                reproduce_section(self._command, inputs.described() + settings_rows(settings)),
            ],
            Verdict(str(gravest), [*unchecked(audit, settings), *audit.notes], tone),
            subtitle="; ".join(map(": ".join, inputs.described())),
            warnings=inputs.reading.warnings,
        )

    def write(self, folder: str | Path) -> None:
        """Write the files of `--out` in `folder`, all or none: page, tables, JSON and settings."""
        files = {
            "results.json": json_text(self.json()),
            "settings.toml": self._inputs.settings_text(),
        }
        write_report(Path(folder), self.report(), files)

    def __repr__(self) -> str:
        report = self.report()
        return f"{report.title}\n{plain_text(report)}"

    def _repr_html_(self) -> str:
        return notebook_html(self.report())


def record_json(record: Any) -> Any:
    """A dataclass of the attacks as JSON's dicts and lists."""
    fields = asdict(
        record,
        dict_factory=lambda items: dict(item for item in items if item[0] not in _NOT_IN_JSON),
    )
    return json.loads(json_text(fields))
