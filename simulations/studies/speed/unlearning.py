"""`exact` against the federated unlearning methods, and a comparison of them in two jobs against one."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median, median_low

from pateraser_fl import Exact, Method, TrainingError, load_method
from simulations.experiment.fair_costs import needed_rounds
from simulations.experiment.grid import run_grid
from simulations.experiment.trial import RunningTrial, Trial
from simulations.options.commands import CompareOptions
from simulations.options.inputs import Inputs, load_inputs, random_patients
from simulations.options.shared import Workers
from simulations.studies.comparison import comparison_trials
from simulations.studies.speed.ratios import bare_products
from simulations.studies.speed.timing import Ratio, Workload, seconds
from simulations.unlearning import METHODS
from simulations.unlearning.fedavg import FedAvg
from simulations.unlearning.reseed import Reseed


def erasure_against_peers(work: Workload) -> Iterator[Ratio]:
    """Each method with its defaults, recovery included. Those that cannot erase a patient are left out.

    A method that retrains does so only for the rounds that it needs.
    """
    inputs = load_inputs(CompareOptions.from_keywords(**work.hospitals))
    count = min(work.repeats, 5)
    for name in METHODS:
        method = load_method(name)
        if "erase" in method.refuses or isinstance(method, Reseed):
            continue
        shown = name
        if isinstance(method, FedAvg) and not method.approximate:
            method = _stopped_in_time(inputs, method, count)
            shown = f"{name} in {method.rounds} rounds"
        their_time, their_bytes = _erasure_cost(inputs, method, count)
        our_time, our_bytes = _erasure_cost(inputs, Exact(), count)
        title = f"one erasure by {shown} / by exact, {inputs.source}"
        yield Ratio(f"{name}_time", title, their_time, our_time)
        yield Ratio(f"{name}_bytes", "the same, in bytes", their_bytes, our_bytes, "bytes")


def _stopped_in_time(inputs: Inputs, method: FedAvg, seeds: int) -> FedAvg:
    """The method with the rounds that it needs: their median over that many seeds."""
    settings = replace(inputs.settings, method=method, shards={})
    needed = [needed_rounds(inputs.cohort, replace(settings, seed=seed)) for seed in range(seeds)]
    return replace(method, rounds=median_low(rounds or method.rounds for rounds in needed))


def _erasure_cost(inputs: Inputs, method: Method, count: int) -> tuple[float, float]:
    """The median seconds and bytes, for the same patients under every method, after one for warming up."""
    settings = replace(inputs.settings, method=method, shards={})
    patients = random_patients(inputs.cohort, settings, 1 + count)
    trial = Trial({}, inputs.cohort, settings, requests=patients)
    erasures = RunningTrial(trial).rounds()[1:]
    return (
        median(erasure.seconds for erasure in erasures),
        median(erasure.bytes_moved or 0 for erasure in erasures),
    )


def two_jobs_against_one(work: Workload) -> Iterator[Ratio]:
    """One turn each, from the start of the workers to their end."""
    options = CompareOptions.from_keywords(
        **work.comparison or {"methods": "all", "withdraw": "county"}
    )
    trials = comparison_trials(options, load_inputs(options), None)
    digests = []

    def compare(jobs: int) -> None:
        digests.append(run_grid(trials, "Comparing", workers=Workers(jobs)).values("model_sha256"))

    one = seconds(lambda: compare(1))
    two = seconds(lambda: compare(2))
    if digests[0] != digests[1]:
        raise TrainingError("Two jobs gave other models than one; please report this.")
    yield Ratio("two_jobs", f"a comparison of {len(trials)} runs in one job / in two", one, two)
    yield bare_products("two_jobs_products", work)
