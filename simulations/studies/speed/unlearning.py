"""`exact` against the federated unlearning methods, and a comparison of them in two jobs against one."""

import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import median, median_low

from pateraser_fl import Exact, Federation, InProcessRuntime, Method, TrainingError, load_method
from simulations.experiment.fair_costs import needed_rounds
from simulations.experiment.grid import run_grid
from simulations.options.commands import CompareOptions
from simulations.options.inputs import Inputs, load_inputs
from simulations.options.shared import Workers
from simulations.studies.comparison import comparison_trials
from simulations.studies.speed.ratios import bare_products
from simulations.studies.speed.timing import Job, Ratio, Workload, medians, seconds
from simulations.unlearning import METHODS
from simulations.unlearning.fedavg import FedAvg
from simulations.unlearning.reseed import Reseed


def erasure_against_peers(work: Workload) -> Iterator[Ratio]:
    """Each method with its defaults, recovery included. Those that cannot erase a patient are left out.

    A method that retrains does so only for the rounds that it needs. Times are processor time.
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
        theirs, their_bytes = _erasing(work, inputs, method)
        ours, our_bytes = _erasing(work, inputs, Exact())
        times = medians(theirs, ours, count, clock=time.process_time)
        yield Ratio(f"{name}_time", f"one erasure by {shown} / by exact, {inputs.source}", *times)
        sent = median(their_bytes), median(our_bytes)
        yield Ratio(f"{name}_bytes", "the same, in bytes", *sent, "bytes")


def _stopped_in_time(inputs: Inputs, method: FedAvg, seeds: int) -> FedAvg:
    """The method with the rounds that it needs: their median over that many seeds."""
    settings = replace(inputs.settings, method=method, shards={})
    needed = [needed_rounds(inputs.cohort, replace(settings, seed=seed)) for seed in range(seeds)]
    return replace(method, rounds=median_low(rounds or method.rounds for rounds in needed))


def _erasing(work: Workload, inputs: Inputs, method: Method) -> tuple[Job, list[int]]:
    """A job that erases the same patients under every method, and the list to which it adds its bytes."""
    settings = replace(inputs.settings, method=method, shards={})
    federation = Federation.create(inputs.cohort, settings, runtime=InProcessRuntime(1))
    federation.train()
    erase = replace(work, cohort=inputs.cohort).erasing(federation)
    sent: list[int] = []
    return lambda: sent.append(erase().bytes_moved or 0), sent


def two_jobs_against_one(work: Workload) -> Iterator[Ratio]:
    """One turn each, from the start of the workers to their end."""
    keywords = work.comparison or {"methods": "all", "withdraw": "county"}
    options = CompareOptions.from_keywords(**keywords)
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
