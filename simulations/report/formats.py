"""Figures as text, the same in every table."""

import math
from collections.abc import Callable, Sequence

from simulations.experiment.intervals import Estimate

UNDEFINED = "n/a"
SCORE_TITLES = {
    "recall_at_1": "Recall@1",
    "recall_at_2": "Recall@2",
    "precision_at_10": "Precision@10",
    "auroc": "AUROC",
}
AUDIT_TITLES = {
    "forgetting": "Audit",
    "outsider_auc": "Outsider AUC",
    "reconstruction": "Values rebuilt",
    "population_guess": "Values guessed",
}


def percent(fraction: float | None) -> str:
    return UNDEFINED if fraction is None else f"{100 * fraction:.2f}"


def plus_minus(
    estimate: Estimate | None, *, signed: bool = False, scale: float = 100, digits: int = 2
) -> str:
    """`82.41 ± 0.30`, in percent unless `scale` says otherwise; a difference is `signed`."""
    if estimate is None:
        return UNDEFINED
    text = f"{scale * estimate.mean:{'+' if signed else ''}z.{digits}f}"
    if estimate.low is not None and estimate.high is not None and _is_cut(estimate):
        low = f"{scale * estimate.low:.{digits}f}" if estimate.low else "0"
        return f"{text} ({low}{' to ' if signed else '–'}{scale * estimate.high:.{digits}f})"
    return text if estimate.margin is None else f"{text} ± {scale * estimate.margin:.{digits}f}"


def amount(estimate: Estimate | None, show: Callable[[float], str]) -> str:
    """A mean in the unit that `show` gives it, with its interval unless that is too narrow to see."""
    if estimate is None:
        return UNDEFINED
    text = show(estimate.mean)
    if estimate.high is None or show(estimate.high) == text:
        return text
    return (
        f"{text} (0–{show(estimate.high)})"
        if _is_cut(estimate)
        else f"{text} ± {show(estimate.high - estimate.mean)}"
    )


def _is_cut(estimate: Estimate) -> bool:
    """Whether the interval was cut off at the end of a range, so that ± would mislead."""
    if estimate.low is None or estimate.high is None:
        return False
    is_even = math.isclose(estimate.low + estimate.high, 2 * estimate.mean, abs_tol=1e-12)
    return not is_even and (estimate.low in (-1, 0) or estimate.high == 1)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNDEFINED
    if seconds >= 120:
        return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def byte_size(count: float | None) -> str:
    if count is None:
        return UNDEFINED
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def listing(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
