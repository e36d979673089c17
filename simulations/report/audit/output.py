"""What `audit` returns, and the JSON of the attacks' records."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pateraser_fl.cli.shell import json_text
from pateraser_fl.methods.registry import method_name, method_options
from simulations.attacks.suite import Audit
from simulations.options.inputs import Inputs
from simulations.report.audit.document import audit_report
from simulations.report.audit.findings import advice, findings, unchecked
from simulations.report.document import Report
from simulations.report.render import notebook_html, plain_text, write_report

_NOT_IN_JSON = ("curve", "resampled")  # the arrays of a `Roc`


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
            "unchecked": unchecked(audit, method),
            "warnings": list(inputs.reading.warnings),
        }

    def report(self) -> Report:
        """The document that the terminal, the page and a notebook show."""
        return audit_report(self._inputs, self._audit, self._command)

    def write(self, folder: str | Path) -> None:
        """Write the files of `--out` in `folder`, all or none: page, tables, JSON and settings."""
        files = {"results.json": json_text(self.json()), "settings.toml": self._inputs.settings_text()}
        write_report(Path(folder), self.report(), files)

    def __repr__(self) -> str:
        report = self.report()
        return f"{report.title}\n{plain_text(report)}"

    def _repr_html_(self) -> str:
        return notebook_html(self.report())


def record_json(record: Any) -> Any:
    """A dataclass of the attacks as JSON's dicts and lists."""
    fields = asdict(
        record, dict_factory=lambda items: dict(item for item in items if item[0] not in _NOT_IN_JSON)
    )
    return json.loads(json_text(fields))
