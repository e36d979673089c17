"""The app of `flwr run .`: synthetic hospitals train, erase patients, and check against retraining."""

import os
import sys
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import psutil
from annotated_types import Ge

from pateraser_fl import Federation, Settings, TrainingError, load_method
from pateraser_fl.children import scratch_home
from pateraser_fl.deployment.apps import coordinate
from pateraser_fl.deployment.flower_app import DEFAULT_CONFIG
from pateraser_fl.deployment.superlink import FOLDER_VARIABLE
from pateraser_fl.federation.client import client_app
from pateraser_fl.federation.runtimes.ray_runtime import GridRuntime, open_simulated_node
from pateraser_fl.federation.runtimes.supernodes import Config, Grid, server_app
from pateraser_fl.validation import validate
from simulations.hospitals import FIVE_HOSPITALS, generate_cohort
from simulations.options.inputs import random_patients


def main(config: Config, grid: Grid) -> None:
    """Simulate; or, if a deployment is meant, hold its round."""
    if FOLDER_VARIABLE in os.environ or not DEFAULT_CONFIG.items() <= config.items():
        coordinate(config, grid)
        return
    try:
        simulate(config, GridRuntime(_LoggedGrid(grid)))  # type: ignore[arg-type]
    finally:
        for process in psutil.Process().parents():
            if process.name().startswith("flower-superlin"):  # Linux keeps 15 letters
                print(f"Flower leaves its SuperLink running. Stop it with: kill {process.pid}")


def simulate(config: Config, runtime: GridRuntime) -> None:
    """Make each node a hospital with one shard. The run fails if an exact method is not exact."""
    seed = validate(Annotated[int, Ge(0)], config["seed"], "seed")
    erasures = validate(Annotated[int, Ge(0)], config["erase"], "erase")
    options = dict(pair.partition("=")[::2] for pair in str(config["set"]).split())
    method = load_method(str(config["method"]), options)
    hospitals = list(islice(cycle(FIVE_HOSPITALS), runtime.count_nodes()))
    for at in range(len(FIVE_HOSPITALS), len(hospitals)):
        hospitals[at] = replace(hospitals[at], name=f"{hospitals[at].name}-{at + 1}")
    cohort = generate_cohort(hospitals, seed)
    settings = Settings(
        cohort.schema, method, seed, shards_per_site=1, test_share=0.2, simulated=True
    )
    patients = random_patients(cohort, settings, erasures)
    print(f"{len(cohort):,} synthetic patients at {len(hospitals)} hospitals, one on each node.")

    with Federation.create(cohort, settings, runtime=runtime) as federation:
        federation.train()
        print(f"Trained: model {federation.require_model().sha256[:12]}")
        for patient in patients:
            outcome = federation.erase(patient)
            if outcome.pending:
                raise TrainingError(f"The erasure is not done. {outcome.pending[0].reason}.")
            print(f"Erased {patient}: model {federation.require_model().sha256[:12]}")
        for site, scores in sorted(federation.evaluate_sites().items()):
            if scores and scores.auroc is not None:
                print(f"AUROC at {site}, among its own patients: {scores.auroc:.1%}")

    erased = [str(patient).rpartition(":")[2] for patient in patients]
    remaining = cohort.take(~np.isin(cohort.ids, erased))
    fresh = Federation.create(remaining, federation.settings)
    fresh.train()
    same = fresh.require_model().sha256 == federation.require_model().sha256
    verdict = "the same model, bit for bit" if same else "another model"
    print(f"Training from scratch without the erased patients gives {verdict}.")
    if not (same or method.approximate or method.keeps_choices):
        raise TrainingError("The method's erasure does not equal retraining.")


@dataclass
class _LoggedGrid:
    """Flower's grid, which also prints a line for each round."""

    grid: Grid
    rounds: int = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.grid, name)

    def send_and_receive(self, messages: list[Any], timeout: float) -> list[Any]:
        replies = list(self.grid.send_and_receive(messages, timeout=timeout))
        self.rounds += 1
        kind = messages[0].metadata.message_type
        print(f"[ROUND {self.rounds}] {kind}: {len(messages)} sent, {len(replies)} received")
        return replies


server = server_app(main)
client = client_app(open_simulated_node, tracebacks=True)

# Flower loads this module just before it starts Ray, and the user's shell keeps its own home.
if Path(sys.argv[0]).stem == "flwr-simulation":
    os.environ.update(scratch_home(Path(os.environ.get("FLWR_HOME", "~/.flwr")).expanduser()))
