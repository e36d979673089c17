"""Erasing from a simulated federation, with the checks that every round of a simulation must pass."""

import time
from collections.abc import Sequence
from dataclasses import replace

from pateraser_fl import Federation, Round, TrainingError
from pateraser_fl.data.spelling import listed
from pateraser_fl.federation.patients import PatientRef


def erase_in_one_round(federation: Federation, patients: Sequence[PatientRef]) -> Round:
    """Erase those patients under one ticket, timed from the request to the new model."""
    started = time.perf_counter()
    outcome = federation.erase(*patients)
    seconds = time.perf_counter() - started
    check_round(outcome)
    return replace(outcome, seconds=seconds)


def check_round(outcome: Round, *, may_wait: bool = False) -> None:
    """Raise `TrainingError` where no later figure would be the method's.

    Args:
        may_wait: a site is offline, so a ticket may be left pending.
    """
    if outcome.pending and not may_wait:
        raise TrainingError(f"A request is still pending. {outcome.pending[0].reason}.")
    if outcome.exhausted:
        raise TrainingError(
            f"The privacy account of {listed(list(map(str, outcome.exhausted)))} has ended, so the model no "
            "longer learns from those patients; raise --releases, or batch the requests.",
        )
