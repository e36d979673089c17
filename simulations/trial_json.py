"""A trial as the JSON object of `simulations.run`."""

from dataclasses import asdict
from typing import Any

from pateraser_fl.cli.understood import understood_json

from pateraser_fl.federation.coordinator import Round
from pateraser_fl.methods import method_name, method_options
from pateraser_fl.scoring import HEADLINE, Scores
from simulations.inputs import Inputs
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
        "erasures": [round_json(one) for one in trial.erasures],
        "sites": [asdict(site) for site in trial.sites],
        "notes": [] if model is None else list(model.notes),
        "warnings": list(inputs.reading.warnings),
        "understood": understood_json(inputs.reading),
    }


def scores_json(scores: Scores | None) -> dict[str, float | None]:
    return dict.fromkeys(HEADLINE) if scores is None else scores.headline()


def round_json(one: Round) -> dict[str, Any]:
    return {
        "requests": len(one.receipts),
        "clients_contacted": len(one.contacted),
        "shards": [str(shard) for shard in one.contacted],
        "seconds": one.seconds,
        "bytes": one.bytes_moved,
    }
