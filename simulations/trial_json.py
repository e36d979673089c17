"""A trial as the JSON object of `simulations.run`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pateraser_fl.cli.understood import understood_json
from pateraser_fl.federation.coordinator import Round
from pateraser_fl.methods import method_name, method_options
from pateraser_fl.scoring import HEADLINE, Scores
from simulations.checkpoints import Checkpoint
from simulations.inputs import Inputs
from simulations.site_results import SiteResult
from simulations.trial import Trial


def trial_json(inputs: Inputs, trial: Trial) -> dict[str, Any]:
    settings, model, after = trial.settings, trial.model, trial.after
    return {
        "source": inputs.source,
        "synthetic": inputs.synthetic,
        "rows": inputs.reading.rows_read,
        "features": list(settings.schema.feature_names),
        "classes": list(settings.schema.classes),
        "method": method_name(settings.method),
        "method_settings": method_options(settings.method),
        "seed": settings.seed,
        "shards": trial.shards,
        "model_sha256": None if model is None else model.sha256,
        "equals_retrain": trial.equals_retrain,
        "equals_retrain_given_partition": trial.equals_replay,
        "distance_to_retrain": trial.distance_to_retrain,
        "metrics": scores_json(None if after is None else after.learned),
        "euclidean": scores_json(None if after is None else after.euclidean),
        "queries": 0 if after is None else after.learned.queries,
        "train_seconds": trial.training.seconds,
        "retrain_seconds": trial.retraining.seconds,
        "retrain_setup_seconds": trial.retraining.setup_seconds,
        "erasures": [
            {"requests": count, **round_json(one)}
            for count, one in zip(trial.requests, trial.erasures, strict=True)
        ],
        "sites": [asdict(site) for site in trial.sites],
        "site_results": [_site_json(result, settings.schema.classes) for result in trial.site_results],
        "checkpoints": [_checkpoint_json(one) for one in trial.checkpoints],
        "notes": [] if model is None else list(model.notes),
        "warnings": list(inputs.reading.warnings),
        "understood": understood_json(inputs.reading),
    }


def scores_json(scores: Scores | None) -> dict[str, float | None]:
    return dict.fromkeys(HEADLINE) if scores is None else scores.headline()


def round_json(one: Round) -> dict[str, Any]:
    return {
        "clients_contacted": len(one.contacted),
        "shards": [str(shard) for shard in one.contacted],
        "seconds": one.seconds,
        "bytes": one.bytes_moved,
    }


def _checkpoint_json(one: Checkpoint) -> dict[str, Any]:
    return {
        "at": one.at,
        "sites": one.sites,
        "patients": one.patients,
        "waiting": one.waiting,
        "equals_retrain": one.equals_retrain,
        "metrics": scores_json(None if one.scores is None else one.scores.learned),
        "euclidean": scores_json(None if one.scores is None else one.scores.euclidean),
        "queries": 0 if one.scores is None else one.scores.learned.queries,
        "retrain_seconds": one.retraining.seconds,
        "retrain_bytes": one.retraining.bytes_moved,
    }


def _site_json(result: SiteResult, classes: Sequence[str]) -> dict[str, Any]:
    def with_classes(scores: Scores) -> dict[str, Any]:
        each = zip(classes, scores.class_recall_at_1, scores.class_auroc, strict=True)
        by_class = {name: {"recall_at_1": recall, "auroc": auroc} for name, recall, auroc in each}
        return {**scores.headline(), "classes": by_class}

    scores = {metric: None if one is None else with_classes(one) for metric, one in result.scores().items()}
    return {"name": result.name, "queries": result.queries, **scores}
