"""What `simulations.audit` prints and writes."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rich.console import Console

from pateraser_fl.cli.shell import json_text
from pateraser_fl.data.schema import Schema
from pateraser_fl.methods.registry import method_options
from simulations.attacks.defences import PrivateDefence
from simulations.attacks.erasure_attacks import Exposure
from simulations.attacks.forgetting import STAGES, Forgetting, Group
from simulations.attacks.one_shard import MaskAudit
from simulations.attacks.roc import Roc
from simulations.attacks.suite import Audit, headline
from simulations.options.inputs import Inputs
from simulations.report.audit import sentences
from simulations.report.audit.findings import advice, findings, unchecked
from simulations.report.audit.mask import mask_blocks
from simulations.report.audit.page import audit_page
from simulations.report.notebook import notebook_html, printed
from simulations.report.run.output import attributes, setup_json
from simulations.report.studies.output import print_blocks, write_files
from simulations.report.tables import TextTable


@dataclass(eq=False, repr=False)
class AuditResult:
    """What `audit` returns. It shows its findings like a `Comparison`, and `json()` has every figure."""

    _inputs: Inputs
    _audit: Audit | MaskAudit
    _command: str

    def write(self, folder: str | Path) -> None:
        """Write the files of `--out`, all or none: results.json, settings.toml and report.html."""
        page = audit_page(self._inputs, self._audit, self._command)
        texts = {"results.json": json_text(self.json()), "settings.toml": self._inputs.settings_text()}
        write_files(Path(folder), texts | {"report.html": page}, {})

    def sentences(self) -> list[str]:
        """The findings, gravest first, and then what was not attacked."""
        return [*(one.sentence for one in findings(self._audit)), *unchecked(self._audit)]

    def print(self, console: Console) -> None:
        blocks = self._blocks()
        print_blocks(blocks, console, bold=blocks[:2])

    def __repr__(self) -> str:
        return printed(self.print)

    def _repr_html_(self) -> str:
        return notebook_html(self._blocks())

    def _blocks(self) -> list[str | TextTable]:
        audit = self._audit
        heading = f"{sentences.title(self._inputs)}. {sentences.patients_line(self._inputs)}\n"
        blocks: list[str | TextTable] = [heading, *self.sentences()]
        if isinstance(audit, MaskAudit):
            return [*blocks, "", *mask_blocks(audit)]
        blocks += [f"Defence: {one}" for one in advice(audit)]
        blocks += [f"Note: {note}" for note in sentences.notes(audit)]
        blocks.append("")
        for measured in audit.memberships:
            blocks += [sentences.forgetting_table(measured), sentences.forgetting_setup(measured) + "\n"]
        if audit.exposures:
            blocks += [sentences.attempts_table(audit.exposures[0]), sentences.revealed_table(audit)]
            blocks.append(
                "\n".join([sentences.revealed_setup(audit), *sentences.private_notes(audit)]) + "\n"
            )
        if audit.mask:
            blocks += [*mask_blocks(audit.mask), ""]
        return [*blocks, sentences.tiny_table(audit)]

    def json(self) -> dict[str, Any]:
        audit = self._audit
        found = {
            "findings": [one.sentence for one in findings(audit)],
            "unchecked": unchecked(audit),
            "warnings": list(self._inputs.reading.warnings),
        }
        if isinstance(audit, MaskAudit):
            return {**setup_json(self._inputs, self._inputs.settings), "mask": asdict(audit), **found}
        small = audit.small_sites
        return {
            **setup_json(self._inputs, audit.settings),
            "test_share": audit.settings.test_share,
            **attributes(
                audit, "patients", "shards", "auroc", "queries", "known_patients", "shadow_erasures"
            ),
            "effort": asdict(audit.effort) | {"why_reduced": audit.why_reduced},
            "headline": headline(audit.memberships[0], audit.exposures[0] if audit.exposures else None),
            "advice": advice(audit),
            "forgetting": audit.forgetting and _forgetting(audit.forgetting),
            "withdrawal": audit.withdrawal and _forgetting(audit.withdrawal),
            "revealed": [exposure_json(exposure) for exposure in audit.exposures],
            "small_sites": small
            and attributes(small, "sites", "patients") | {"revealed": exposure_json(small.exposure)},
            "skipped_batches": list(audit.skipped_batches),
            "tiny_shards": [asdict(one) | {"presence": _roc(one.presence)} for one in audit.tiny_shards],
            "private": audit.private and _private(audit.private, audit.settings.schema),
            "mask": audit.mask and asdict(audit.mask),
            "notes": sentences.notes(audit),
            **found,
        }


def _forgetting(measured: Forgetting) -> dict[str, Any]:
    sizes = ("patients", "sites", "shards", "shadows", "trials", "equal_worlds", "stale_worlds")
    groups = {key: {one.name: _group(one) for one in getattr(measured, key)} for key in ("groups", "history")}
    return attributes(measured, "verdict", *sizes) | groups


def _group(group: Group) -> dict[str, Any]:
    rocs = {stage: _roc(getattr(group, stage)) for stage in (*STAGES, "both_models")}
    return attributes(group, "targets", "verdict") | rocs


def _roc(roc: Roc | None) -> dict[str, Any] | None:
    if roc is None:
        return None
    rates = dict(zip(("tpr_at_1_percent", "tpr_at_0_1_percent"), roc.true_positive_rates, strict=True))
    return attributes(roc, "auc", "low", "high", "members", "non_members") | rates


def exposure_json(exposure: Exposure) -> dict[str, Any]:
    rocs = {name: _roc(getattr(exposure, name)) for name in ("outsider", "outsider_with_every_model")}
    return asdict(exposure) | rocs


def _private(defence: PrivateDefence, schema: Schema) -> dict[str, Any]:
    return {
        "method_settings": method_options(defence.method),
        "privacy": defence.method.guarantee(schema, simulated=True),
        "revealed": defence.exposure and exposure_json(defence.exposure),
        "auroc": defence.auroc,
        "notes": list(defence.notes),
    }
