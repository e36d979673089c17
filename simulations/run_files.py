"""The files that `simulations.run --out` writes."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pateraser_fl.errors import InputError
from pateraser_fl.model_file import save_model
from pateraser_fl.storage.files import staged
from simulations.comparison.tables import tidy_csv
from simulations.inputs import Inputs
from simulations.report.history import History
from simulations.trial import Trial
from simulations.trial_json import round_json

_FILES = ("report.html", "results.json", "settings.toml", "model.npz", "site-scores.csv", "rounds.csv")


def check_inputs_survive(folder: Path, inputs: Iterable[str | Path | None]) -> None:
    """Refuse an `--out` where a result would take the place of one of those files."""
    results = {(folder / name).resolve() for name in _FILES}
    for path in inputs:
        if path is not None and Path(path).resolve() in results:
            raise InputError(f"--out would overwrite {path}, which this run reads; name another folder.")


def write_run(folder: Path, inputs: Inputs, history: History, results: str, page: str) -> None:
    """Write all or nothing. An earlier run's file goes even where this run has none to put in its place."""
    trial = history.trial
    texts = {
        "report.html": page,
        "results.json": results,
        "settings.toml": inputs.settings_text(trial.settings),
    }
    for name, records in (
        ("site-scores.csv", list(_site_scores(trial))),
        ("rounds.csv", list(_rounds(history))),
    ):
        if records:
            texts[name] = tidy_csv(records)
    with staged(folder) as scratch:
        for name, text in texts.items():
            (scratch / name).write_text(text, encoding="utf-8", errors="backslashreplace")
        if trial.model is not None:
            save_model(scratch / "model.npz", trial.model, trial.settings.schema)
        written = {path.name for path in scratch.iterdir()}
    for name in set(_FILES) - written:
        (folder / name).unlink(missing_ok=True)


def _site_scores(trial: Trial) -> Iterator[dict[str, object]]:
    """A line for each site and metric, and one more for each class."""
    for result in trial.site_results:
        for metric, scores in result.scores().items():
            if scores is not None:
                line = {"site": result.name, "metric": metric}
                yield {**line, "class": None, "queries": scores.queries, **scores.headline()}
                classes = zip(
                    trial.settings.schema.classes, scores.class_recall_at_1, scores.class_auroc, strict=True
                )
                for name, recall, auroc in classes:
                    yield {**line, "class": name, "recall_at_1": recall, "auroc": auroc}


def _rounds(history: History) -> Iterator[dict[str, object]]:
    for one in history.rounds:
        line = round_json(one.round)
        yield {
            "at": one.day,
            "kind": one.kind,
            **line,
            "shards": " ".join(line["shards"]),
            "unanswered": len(one.round.failed),
        }
