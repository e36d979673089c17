"""Utility against leakage: the same erasures and attacks for each of several methods."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pateraser_fl import InputError, Method, TrainingError
from pateraser_fl.cli.shell import progress
from pateraser_fl.methods.registry import method_name, method_options, require
from simulations.attacks.erasure_attacks import ErasureAttacks, Exposure, with_enough_held_out
from simulations.experiment.jobs import parallel_map
from simulations.options.inputs import Inputs
from simulations.options.shared import Workers


@dataclass(eq=False)
class Leakage:
    """One method's result, under the keys of its JSON.

    Attributes:
        name, method: as the table shows it, and as `--method` takes it.
        ours: whether it is one of the library's.
        auroc: after the erasures.
        schema_changes: what the patients left by the erasures would change in the schema.
        not_attacked: why there is no figure, if there is none.
    """

    name: str
    method: str
    method_settings: dict[str, Any]
    ours: bool
    auroc: float | None = None
    revealed: Exposure | None = None
    schema_changes: tuple[str, ...] | None = None
    not_attacked: str | None = None


def measure_leakage(
    inputs: Inputs,
    methods: Mapping[str, Method],
    erasures: int,
    max_queries: int,
    workers: Workers,
) -> list[Leakage]:
    """Score that many single `erasures` under each of the named `methods`, and then its model.

    Every method gets the same patients, sites and number of shadow erasures, so that none is favoured.
    """
    cohort = inputs.cohort
    settings = inputs.requested  # each method has its own default number of shards
    with_enough_held_out(cohort, settings)  # too few patients are the input's fault, not a method's

    def measure(name: str) -> Leakage:
        method = methods[name]
        ours = method.__module__.startswith("pateraser_fl.")
        result = Leakage(name, method_name(method), method_options(method), ours)
        try:
            require(method, "erase")
            attacks = ErasureAttacks(cohort, replace(settings, method=method), erasures)
            result.revealed = attacks.measure()
        except (InputError, TrainingError) as error:
            result.not_attacked = str(error)
            return result
        target = attacks.target
        result.auroc = target.auroc(
            target.federation.model, target.federation.training_rows(), max_queries
        )
        result.schema_changes = target.schema_changes(inputs.as_read or cohort)
        return result

    with progress("Attacking each method", len(methods)) as advance:
        return parallel_map(measure, list(methods), workers, advance)
