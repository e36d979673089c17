"""The JSON of `simulations.run`, and the files of its `--out`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

from pateraser_fl import InputError, Round, save_model
from pateraser_fl.cli.csv_text import tidy_csv
from pateraser_fl.cli.shell import json_text
from pateraser_fl.cli.understood import understood_json
from pateraser_fl.methods.registry import method_name, method_options
from pateraser_fl.scoring import HEADLINE, Scores
from simulations.experiment.measures import PairedScores, cost_of
from simulations.experiment.result import TrialResult
from simulations.experiment.site_results import SiteResult
from simulations.experiment.verdicts import inconclusive_measures
from simulations.options.commands import RunOptions
from simulations.options.inputs import Inputs
from simulations.options.shared import JsonOptions
from simulations.report.document import Code, Report, Section, Table
from simulations.report.output import show
from simulations.report.render import write_report
from simulations.report.run.clinical import clinical_json
from simulations.report.run.events import describe
from simulations.report.run.verdict import problems
from simulations.scenarios.ledger import Ledger
from simulations.scenarios.scenario_file import BUILT_IN, BUILT_IN_FOLDER, load_scenario

Json: TypeAlias = dict[str, Any]

_ALWAYS_WRITTEN = ("report.html", "tables.md", "tables.tex", "results.json", "settings.toml")
_SOMETIMES_WRITTEN = ("model.npz", "site-scores.csv", "rounds.csv")


def write_run(folder: Path, report: Report, inputs: Inputs, trial: TrialResult) -> None:
    """Write the files of `--out`, all or none."""
    results = run_json(inputs, trial)
    files: dict[str, Any] = {
        "results.json": json_text(results),
        "settings.toml": inputs.settings_text(trial.settings),
    }
    tables = {"site-scores.csv": _site_score_lines(results), "rounds.csv": _round_lines(trial)}
    files |= {name: tidy_csv(lines) for name, lines in tables.items() if lines}
    model = trial.model
    if model:
        files["model.npz"] = lambda path: save_model(path, model, trial.settings.schema)
    write_report(folder, report, files, _SOMETIMES_WRITTEN)


def check_inputs_survive(options: RunOptions) -> None:
    """Refuse an `--out` where a result would take the place of a file that the run reads."""
    if options.out is None:
        return
    results = {(options.out / name).resolve() for name in _ALWAYS_WRITTEN + _SOMETIMES_WRITTEN}
    for path in (*options.files, options.erase_file, options.scenario):
        if path and Path(path).resolve() in results:
            raise InputError(
                f"--out would overwrite {path}, which this run reads; name another folder."
            )


def show_built_in(as_json: bool) -> None:
    """Print what each built-in scenario does, as a table or as JSON."""
    described = {name: load_scenario(name).description for name in BUILT_IN}
    table = Table(("Scenario", "What happens"), list(described.items()), text_columns=2)
    advice = Code(f"Run one with --scenario NAME, or copy its file from {BUILT_IN_FOLDER}")
    report = Report("", [Section("Built-in scenarios", [table, advice])])
    show(JsonOptions(json=as_json), report, {"scenarios": described})


def _attributes(item: object, *names: str) -> Json:
    """Those attributes of the item, by name."""
    return {name: getattr(item, name) for name in names}


def run_json(inputs: Inputs, trial: TrialResult) -> Json:
    """What `--json` prints, and `results.json` holds. docs/reference/json.md describes the keys."""
    settings = trial.settings
    ledger = trial.ledger
    removal = cost_of(ledger.removals)
    results = {
        "source": inputs.source,
        "synthetic": inputs.synthetic,
        "method": method_name(settings.method),
        "method_settings": method_options(settings.method),
        "seed": settings.seed,
        "rows": inputs.reading.rows_read,
        "features": settings.schema.feature_names,
        "classes": settings.schema.classes,
        "shards": trial.shards,
        "model_sha256": trial.model and trial.model.sha256,
        **trial.exactness(),
        "schema_changes": trial.checks.schema_changes or [],
        "privacy": settings.method.guarantee(settings.schema, simulated=settings.simulated),
        **_scores_json(trial.scores),
        "largest_class_recall_at_1": trial.largest_class_recall,
        "train_seconds": trial.training.round.seconds,
        "retrain_seconds": trial.retraining.round.seconds,
        "retrain_setup_seconds": trial.retraining.setup_seconds,
        "erasures": [
            {"requests": logged.requests, **_round_json(logged.round)} for logged in ledger.erasures
        ],
        "withdrawals": list(map(_round_json, ledger.withdrawals)),
        "communication_rounds": removal.exchanges,
        "client_rounds": removal.messages,
        "stored_bytes": sum(trial.training.stored),
        "forgetting": trial.forgetting.measures | trial.forgetting.own,
        "horizon": trial.horizon,
        "harm": trial.harm and asdict(trial.harm),
        "inconclusive": inconclusive_measures(trial.forgetting.records),
        "by_round": trial.forgetting.curves,
        "sites": list(map(asdict, trial.sites)),
        "site_results": [_site_json(trial, site) for site in trial.checks.site_results],
        "mean_gain": trial.mean_gain and asdict(trial.mean_gain),
        "checkpoints": [
            {
                **_attributes(stop, "at", "sites", "patients", "waiting", "equals_retrain"),
                **_scores_json(stop.scores),
                "retrain_seconds": stop.retraining.round.seconds,
                "retrain_bytes": stop.retraining.round.bytes_moved or 0,
            }
            for stop in trial.checkpoints
        ],
        "site_checks": trial.checks.sites.to_json(),
        **clinical_json(trial),
        **_bad_data_json(ledger),
        **_scenario_json(ledger),
        "problems": problems(trial),
        "notes": trial.model.notes if trial.model else [],
        "warnings": inputs.reading.warnings,
        "understood": understood_json(inputs.reading),
    }
    return _with_concordance(results) if trial.horizon else results


def _with_concordance(value: Any) -> Any:
    """The value, with "concordance" for "auroc" in each key within."""
    if isinstance(value, list):
        return list(map(_with_concordance, value))
    if isinstance(value, dict):
        return {key.replace("auroc", "concordance"): _with_concordance(value[key]) for key in value}
    return value


def _scenario_json(ledger: Ledger) -> Json:
    if ledger.scenario is None:
        return {}
    events = [
        {
            **_attributes(log.event, "number", "kind", "day", "until", "site"),
            **_attributes(log, "patients", "rounds", "seconds"),
            "description": describe(log),
            "clients_contacted": len(log.clients),
            "bytes": log.bytes and round(log.bytes),
        }
        for log in ledger.events.values()
    ]
    requests = [asdict(request) | {"shards": _names(request.shards)} for request in ledger.requests]
    rounds = [
        {
            **_attributes(logged, "day", "kind", "events"),
            **_round_json(logged.round),
            "unanswered": _names(logged.round.failed),
        }
        for logged in ledger.rounds
    ]
    scenario = {
        **_attributes(ledger.scenario, "name", "title", "days"),
        "policy": asdict(ledger.policy),
        "tally": asdict(ledger.tally),
        "events": events,
        "requests": requests,
        "rounds": rounds,
    }
    return {"scenario": scenario}


def _bad_data_json(ledger: Ledger) -> Json:
    results: Json = {"bad_data": []}
    for log in ledger.of_kind("bad-data"):
        event = {"event": log.event.number}
        scores = {stage: scores.headline() for stage, scores in log.scores.items()}
        checks = {stage: asdict(checks) for stage, checks in log.checks.items()}
        results["bad_data"].append(event | scores)
        results.setdefault("bad_data_checks", []).append(
            {**event, "detected": any(log.detected_by()), **checks},
        )
    return results


def _scores_json(scores: PairedScores | None) -> Json:
    undefined = dict.fromkeys(HEADLINE)
    return {
        "metrics": scores.learned.headline() if scores else undefined,
        "euclidean": scores.euclidean.headline() if scores else undefined,
        "queries": scores.learned.queries if scores else 0,
    }


def _round_json(outcome: Round) -> Json:
    return {
        "clients_contacted": len(outcome.contacted),
        "shards": _names(outcome.contacted),
        "seconds": outcome.seconds,
        "bytes": outcome.bytes_moved,
    }


def _site_json(trial: TrialResult, site: SiteResult) -> Json:
    asked = site.scores["federated"]
    results: Json = {
        "name": site.name,
        "queries": asked.queries if asked else 0,
        "class_queries": asked and asked.class_queries,
        "gain": site.gain
        and {
            **_attributes(site.gain.interval(len(trial.site_gains)), "mean", "low", "high"),
            "verdict": trial.joining_verdict(site.gain),
            **asdict(site.gain),
        },
    }
    classes = trial.settings.schema.classes
    for metric, scores in site.scores.items():
        results[metric] = scores and {**scores.headline(), "classes": _by_class(scores, classes)}
    return results


def _by_class(scores: Scores, classes: Sequence[str]) -> Json:
    return {
        name: {
            "recall_at_1": scores.class_recall_at_1[label],
            "auroc": scores.class_auroc[label],
        }
        for label, name in enumerate(classes)
    }


def _names(shards: Any) -> list[str]:
    return list(map(str, shards))


def _site_score_lines(results: Json) -> list[Json]:
    """A line for each site and metric, and one more for each class."""
    lines = []
    for site in results["site_results"]:
        for metric in filter(site.get, ("federated", "alone", "pooled", "euclidean")):
            scores = dict(site[metric])
            classes = scores.pop("classes")
            line = {"site": site["name"], "metric": metric, "class": None}
            lines.append({**line, "queries": site["queries"], **scores})
            lines += [{**line, "class": name, **own} for name, own in classes.items()]
    return lines


def _round_lines(trial: TrialResult) -> list[Json]:
    return [
        {
            "at": logged.day,
            "kind": logged.kind,
            **_round_json(logged.round),
            "shards": " ".join(_names(logged.round.contacted)),
            "unanswered": len(logged.round.failed),
        }
        for logged in trial.ledger.rounds
    ]
