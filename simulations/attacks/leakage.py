"""Utility against leakage: the same erasures and attacks for each of several methods."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pateraser_fl.cli.shell import progress
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import InputError, TrainingError
from pateraser_fl.methods.method import Method
from pateraser_fl.methods.registry import require
from pateraser_fl.settings import Settings
from simulations.attacks.erasure_attacks import ErasureAttacks, Exposure, with_enough_held_out
from simulations.experiment.jobs import parallel_map
from simulations.options.shared import Workers


@dataclass(frozen=True, eq=False)
class Leakage:
    """One method's AUROC after the erasures and what single erasures revealed, or why it was not attacked."""

    name: str
    method: Method
    auroc: float | None = None
    exposure: Exposure | None = None
    why_not: str | None = None


def measure_leakage(
    cohort: Cohort,
    settings: Settings,
    methods: Mapping[str, Method],
    erasures: int,
    max_queries: int,
    workers: Workers,
) -> list[Leakage]:
    """Every method gets the same patients, sites and number of shadow erasures, so that none is favoured."""
    share = with_enough_held_out(cohort, settings).test_share
    settings = replace(settings, test_share=share, simulated=True)

    def measure(name: str) -> Leakage:
        try:
            require(methods[name], "erase")
            attacks = ErasureAttacks(cohort, replace(settings, method=methods[name]), erasures)
            exposure = attacks.measure()
        except (InputError, TrainingError) as error:
            return Leakage(name, methods[name], why_not=str(error))
        return Leakage(name, methods[name], attacks.target.auroc_now(max_queries), exposure)

    with progress("Attacking each method", len(methods)) as advance:
        return parallel_map(measure, list(methods), workers, advance)
