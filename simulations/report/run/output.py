"""What `simulations.run` prints and writes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rich.console import Console

from pateraser_fl.cli import shell
from pateraser_fl.cli.csv_text import tidy_csv
from pateraser_fl.cli.understood import understood_json
from pateraser_fl.errors import InputError
from pateraser_fl.federation.coordinator import Round
from pateraser_fl.methods.private.method import Private
from pateraser_fl.methods.registry import method_name, method_options
from pateraser_fl.model_file import save_model
from pateraser_fl.scoring import HEADLINE, Scores
from pateraser_fl.settings import Settings
from pateraser_fl.storage.files import staged
from simulations.experiment.erasure import TrialResult
from simulations.experiment.measures import Checkpoint, PairedScores
from simulations.experiment.site_results import SiteResult
from simulations.options.inputs import Inputs
from simulations.report import forgetting
from simulations.report.formats import counted
from simulations.report.run import clinical, gains, sentences, tables
from simulations.report.run.history import History
from simulations.report.run.page import run_page
from simulations.report.run.verdict import problems
from simulations.report.studies.output import show
from simulations.report.tables import TextTable
from simulations.scenarios.ledger import ScenarioRun
from simulations.scenarios.scenario_file import BUILT_IN, BUILT_IN_FOLDER, load_scenario

_FILES = ("report.html", "results.json", "settings.toml", "model.npz", "site-scores.csv", "rounds.csv")
_MOST_LINES, _MOST_EVENTS = 8, 20  # a summary should fit on a screen; the page and the JSON list all


class RunReport:
    """A trial or a played scenario as terminal text, JSON, a page and files.

    Args:
        beside: trials of method `paper` on the same requests, whose scores and verdicts are shown too.
    """

    def __init__(
        self, inputs: Inputs, result: TrialResult | ScenarioRun, beside: Sequence[TrialResult] = ()
    ) -> None:
        self.inputs, self._history, self._beside = inputs, History(result), beside
        self.trial, self._run = self._history.trial, self._history.run

    def json(self) -> dict[str, Any]:
        played = {} if self._run is None else {"scenario": _scenario_json(self._run)}
        measured = clinical.clinical_json(self.trial, self._run) | forgetting.run_json(self.trial, self._run)
        return (
            _trial_json(self.inputs, self.trial)
            | measured
            | played
            | {"problems": problems(self.trial, self._run)}
        )

    def write(self, folder: Path, command: str) -> None:
        """Write all or nothing. An earlier run's file goes even where this run has none to replace it."""
        trial = self.trial
        texts = {
            "report.html": run_page(self.inputs, self._history, command, self._beside),
            "results.json": shell.json_text(self.json()),
            "settings.toml": self.inputs.settings_text(trial.settings),
        }
        lines = {
            "site-scores.csv": list(_site_score_lines(trial)),
            "rounds.csv": list(_round_lines(self._history)),
        }
        texts |= {name: tidy_csv(rows) for name, rows in lines.items() if rows}
        with staged(folder) as scratch:
            for name, text in texts.items():
                (scratch / name).write_text(text, encoding="utf-8", errors="backslashreplace")
            if trial.model is not None:
                save_model(scratch / "model.npz", trial.model, trial.settings.schema)
            written = {path.name for path in scratch.iterdir()}
        for name in set(_FILES) - written:
            (folder / name).unlink(missing_ok=True)

    def print(self, console: Console) -> None:
        trial, run = self.trial, self._run

        def say(text: str, style: str | None = None) -> None:
            console.print(text, style=style, soft_wrap=not console.is_terminal)  # one line for a pipe

        def paragraph(*lines: str) -> None:
            if text := "\n".join(filter(None, lines)):
                say(f"{text}\n")

        def start_of(table: TextTable, most: int, noun: str, *remarks: str) -> None:
            if table.rows:
                replace(table, rows=table.rows[:most]).print(console)
            others = len(table.rows) - most
            paragraph(f"Not listed: {counted(others, noun)}." * (others > 0), *remarks)

        if run is not None:
            console.print(f"{run.scenario.title} ({run.scenario.days:g} days)", style="bold")
            paragraph(sentences.policy(run.scenario.policy))
        console.print(f"{sentences.overview(self.inputs, trial)}\n", style="bold")
        for problem in problems(trial, run):
            say(f"{problem}\n", "bold yellow")
        about_sites = (
            *sentences.thin_shards(trial),
            trial.clinical.site_checks.summary * (len(trial.sites) > 1),
        )
        start_of(tables.sites_table(trial, run), _MOST_LINES, "smaller site", *about_sites)
        if run is None:
            start_of(tables.erasures_table(trial), _MOST_LINES, "later round", sentences.cost(trial))
        else:
            remarks = sentences.deadline(run), sentences.outages(run), sentences.cost(trial)
            start_of(tables.events_table(run), _MOST_EVENTS, "later event", *remarks)
        if trial.after is not None:
            tables.scores_table(trial, self._beside).print(console)
            paragraph(gains.learned(trial))
        elif trial.settings.test_share and trial.model is not None:
            paragraph("No scores: there is no held-out patient.")
        if trial.site_results:
            tables.gain_table(trial).print(console)
            paragraph(gains.gain(trial), *gains.gain_caveats(trial))
        for block in (
            *clinical.prediction_blocks(trial, plots=False),
            *clinical.left_out_blocks(trial, plots=False),
            *clinical.bad_data_blocks(run),
            *forgetting.run_blocks(trial, run),
        ):
            if isinstance(block, TextTable):
                block.print(console)
            else:
                paragraph(str(block))
        notes = [note for one in (trial, *self._beside) for note in sentences.notes(one)]
        paragraph(*notes, sentences.schema(trial))
        for one in (trial, *self._beside):
            say(sentences.equality(one, run), "bold green" if one.always_equal else "bold yellow")
            if one is trial and one.model is not None:
                console.print(f"model_sha256 {one.model.sha256}", soft_wrap=True)
        for paper in self._beside:
            say(f"\n{sentences.why_exact(trial, paper)}")


def check_inputs_survive(folder: Path, inputs: Iterable[str | Path | None]) -> None:
    """Refuse an `--out` where a result would take the place of one of those files."""
    results = {(folder / name).resolve() for name in _FILES}
    for path in inputs:
        if path is not None and Path(path).resolve() in results:
            raise InputError(f"--out would overwrite {path}, which this run reads; name another folder.")


def show_built_in(as_json: bool) -> None:
    described = {name: load_scenario(name).description for name in BUILT_IN}
    table = TextTable(("Scenario", "What happens"), list(described.items()), text_columns=2)
    show({"scenarios": described}, [table], as_json)
    if not as_json:
        advice = f"Run one with --scenario NAME, or copy its file from {BUILT_IN_FOLDER}"
        shell.console().print(advice, soft_wrap=True)


def setup_json(inputs: Inputs, settings: Settings) -> dict[str, Any]:
    """The keys with which the JSON of a run and of an audit start."""
    method = {"method": method_name(settings.method), "method_settings": method_options(settings.method)}
    return {**attributes(inputs, "source", "synthetic"), **method, "seed": settings.seed}


def privacy_json(settings: Settings) -> dict[str, Any] | None:
    """The settings of method `private`, with whether they are a guarantee and why not."""
    if not isinstance(settings.method, Private):
        return None
    return settings.method.guarantee(settings.schema, simulated=settings.simulated)


def attributes(item: object, *names: str) -> dict[str, Any]:
    return {name: getattr(item, name) for name in names}


def _trial_json(inputs: Inputs, trial: TrialResult) -> dict[str, Any]:
    settings, model = trial.settings, trial.model
    return {
        **setup_json(inputs, settings),
        "rows": inputs.reading.rows_read,
        "features": list(settings.schema.feature_names),
        "classes": list(settings.schema.classes),
        "shards": trial.shards,
        "model_sha256": None if model is None else model.sha256,
        "equals_retrain": trial.equals_retrain,
        "equals_retrain_given_partition": trial.equals_replay,
        "distance_to_retrain": trial.distance_to_retrain,
        "same_schema": trial.same_schema,
        "schema_changes": list(trial.schema_changes or ()),
        "privacy": privacy_json(settings),
        **_scores_json(trial.after),
        "largest_class_recall_at_1": gains.largest_class_recall(trial),
        "train_seconds": trial.training.seconds,
        "retrain_seconds": trial.retraining.seconds,
        "retrain_setup_seconds": trial.retraining.setup_seconds,
        "erasures": [
            {"requests": count, **_round_json(one)}
            for count, one in zip(trial.requests, trial.erasures, strict=True)
        ],
        "withdrawals": [_round_json(one) for one in trial.withdrawals],
        "sites": [asdict(site) for site in trial.sites],
        "site_results": [_site_json(trial, result) for result in trial.site_results],
        "checkpoints": [_checkpoint_json(one) for one in trial.checkpoints],
        "notes": [] if model is None else list(model.notes),
        "warnings": list(inputs.reading.warnings),
        "understood": understood_json(inputs.reading),
    }


def _scenario_json(run: ScenarioRun) -> dict[str, Any]:
    policy = run.scenario.policy
    events = [
        attributes(cost.event, "number", "kind", "day", "until", "site")
        | {"description": sentences.describe(cost)}
        | attributes(cost, "patients", "rounds", "clients_contacted", "bytes", "seconds")
        for cost in run.events
    ]
    requests = [
        asdict(one) | {"shards": list(map(str, one.shards)), "late": one.is_late(policy.deadline_days)}
        for one in run.requests
    ]
    rounds = [
        {"day": one.day, "kind": one.kind, "events": sorted(one.tickets), **_round_json(one.round)}
        | {"unanswered": list(map(str, one.round.failed))}
        for one in run.rounds
    ]
    head = attributes(run.scenario, "name", "title", "days") | {"policy": asdict(policy)}
    return head | {"tally": asdict(run.tally), "events": events, "requests": requests, "rounds": rounds}


def _site_score_lines(trial: TrialResult) -> Iterator[dict[str, object]]:
    """A line for each site and metric, and one more for each class."""
    for result in trial.site_results:
        for metric, scores in result.scores().items():
            if scores is not None:
                line = {"site": result.name, "metric": metric}
                yield {**line, "class": None, "queries": scores.queries, **scores.headline()}
                for name, own in _by_class(scores, trial.settings.schema.classes).items():
                    yield {**line, "class": name, **own}


def _round_lines(history: History) -> Iterator[dict[str, object]]:
    for one in history.rounds:
        line = _round_json(one.round)
        line["shards"] = " ".join(line["shards"])
        yield {"at": one.day, "kind": one.kind, **line, "unanswered": len(one.round.failed)}


def _scores_json(scores: PairedScores | None) -> dict[str, Any]:
    return {
        "metrics": scores.learned.headline() if scores else dict.fromkeys(HEADLINE),
        "euclidean": scores.euclidean.headline() if scores else dict.fromkeys(HEADLINE),
        "queries": scores.learned.queries if scores else 0,
    }


def _round_json(one: Round) -> dict[str, Any]:
    return {
        "clients_contacted": len(one.contacted),
        "shards": [str(shard) for shard in one.contacted],
        "seconds": one.seconds,
        "bytes": one.bytes_moved,
    }


def _checkpoint_json(one: Checkpoint) -> dict[str, Any]:
    return {
        **attributes(one, "at", "sites", "patients", "waiting", "equals_retrain"),
        **_scores_json(one.scores),
        "retrain_seconds": one.retraining.seconds,
        "retrain_bytes": one.retraining.bytes_moved,
    }


def _site_json(trial: TrialResult, result: SiteResult) -> dict[str, Any]:
    classes, gain = trial.settings.schema.classes, gains.site_gain(result)
    scores = {
        metric: one and {**one.headline(), "classes": _by_class(one, classes)}
        for metric, one in result.scores().items()
    }
    return {
        **attributes(result, "name", "queries"),
        "class_queries": result.federated and result.federated.class_queries,
        "gain": gain
        and attributes(gain, "mean", "low", "high") | {"verdict": gains.site_verdict(trial, result)},
        **scores,
    }


def _by_class(scores: Scores, classes: Sequence[str]) -> dict[str, dict[str, float | None]]:
    each = zip(classes, scores.class_recall_at_1, scores.class_auroc, strict=True)
    return {name: {"recall_at_1": recall, "auroc": auroc} for name, recall, auroc in each}
