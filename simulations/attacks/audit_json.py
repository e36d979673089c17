"""An audit as the JSON object of `simulations.audit`."""

from dataclasses import asdict
from typing import Any

from pateraser_fl.methods import method_name, method_options
from simulations.attacks.defences import PrivateDefence, TinyShard
from simulations.attacks.forgetting import STAGES, Forgetting
from simulations.attacks.headline import headline
from simulations.attacks.revelation import Exposure
from simulations.attacks.roc import Roc
from simulations.attacks.suite import Audit
from simulations.inputs import Inputs


def audit_json(inputs: Inputs, audit: Audit) -> dict[str, Any]:
    settings = audit.settings
    return {
        "source": inputs.source,
        "synthetic": inputs.synthetic,
        "method": method_name(settings.method),
        "method_settings": method_options(settings.method),
        "seed": settings.seed,
        "test_share": settings.test_share,
        "patients": audit.patients,
        "shards": audit.shards,
        "auroc": audit.auroc,
        "queries": audit.queries,
        "known_patients": audit.known_patients,
        "headline": headline(audit.forgetting, audit.exposures[0]),
        "forgetting": _forgetting(audit.forgetting),
        "revealed": [_exposure(exposure) for exposure in audit.exposures],
        "skipped_batches": list(audit.skipped_batches),
        "tiny_shards": [_tiny(shard) for shard in audit.tiny_shards],
        "private": None if audit.private is None else _private(audit.private),
        "notes": list(audit.notes),
        "warnings": list(inputs.reading.warnings),
    }


def _forgetting(forgetting: Forgetting) -> dict[str, Any]:
    sizes = ("verdict", "patients", "shards", "shadows", "trials", "equal_worlds")
    groups = {
        group.name: {"targets": group.targets, "verdict": group.verdict}
        | {stage: _roc(getattr(group, stage)) for stage in STAGES}
        for group in forgetting.groups
    }
    return {name: getattr(forgetting, name) for name in sizes} | {"groups": groups}


def _roc(roc: Roc) -> dict[str, Any]:
    rates = dict(zip(("tpr_at_1_percent", "tpr_at_0_1_percent"), roc.true_positive_rates, strict=True))
    return {name: getattr(roc, name) for name in ("auc", "low", "high", "members", "non_members")} | rates


def _exposure(exposure: Exposure) -> dict[str, Any]:
    return {
        "batch": exposure.batch,
        "rounds": exposure.rounds,
        "clients_per_request": exposure.clients_a_request,
        "outsider": _roc(exposure.outsider),
        "server": asdict(exposure.server),
    }


def _tiny(shard: TinyShard) -> dict[str, Any]:
    return vars(shard) | {"presence": _roc(shard.presence), "recovery": asdict(shard.recovery)}


def _private(defence: PrivateDefence) -> dict[str, Any]:
    return {
        "method_settings": method_options(defence.method),
        "revealed": None if defence.exposure is None else _exposure(defence.exposure),
        "auroc": defence.auroc,
        "notes": list(defence.notes),
    }
