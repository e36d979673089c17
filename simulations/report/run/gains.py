"""Whether the metric learned anything, and whether sites gain by joining: claimed only where it is clear."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from pateraser_fl.methods.exact import DROWNED, UNCLEAR
from pateraser_fl.scoring import FEWEST_EVENTS
from simulations.experiment.erasure import TrialResult
from simulations.experiment.intervals import Estimate, difference, estimate
from simulations.experiment.site_results import SiteResult
from simulations.report.formats import counted, percent, plus_minus

_CHANCE = 0.5


class Scored(Protocol):
    @property
    def auroc(self) -> float | None: ...
    @property
    def auroc_replicates(self) -> tuple[float | None, ...]: ...


def auroc_estimate(scores: Scored | None, less: Scored | None = None) -> Estimate | None:
    """An AUROC, or its difference from another on the same rows, with the jackknife's 95% interval."""
    if scores is None:
        return None
    value, replicates = scores.auroc, scores.auroc_replicates
    if less is not None:
        value = difference(value, less.auroc)
        replicates = tuple(map(difference, replicates, less.auroc_replicates))
    if value is None or not replicates or None in replicates:
        return estimate([value])
    left_out = np.array(replicates, float)
    return estimate((value + (len(left_out) - 1) * (left_out.mean() - left_out)).tolist())  # pseudo-values


def side(found: Estimate | None, of: float = 0.0) -> int:
    """1 or -1 where the whole interval lies above or below that value; 0 if not, or if there is none."""
    if found is None or found.low is None or found.high is None:
        return 0
    return (found.low > of) - (found.high < of)


def over_euclidean(trial: TrialResult) -> Estimate | None:
    return None if trial.after is None else auroc_estimate(trial.after.learned, trial.after.euclidean)


def nothing_learned(trial: TrialResult) -> str:
    """Why no gain can be claimed; empty unless the held-out rows show that."""
    if trial.after is None:
        return ""
    found = auroc_estimate(trial.after.learned)
    if found and found.margin is not None and side(found, _CHANCE) <= 0:
        return f"Nothing was shown to be learned: the AUROC is {plus_minus(found)}%, and chance gives 50%."
    if trial.after.learned == trial.after.euclidean and found and found.mean < 1:
        return "Nothing was learned: the metric scores exactly as Euclidean distance does."
    notes = () if trial.model is None else trial.model.notes
    if side(over_euclidean(trial)) <= 0 and UNCLEAR in notes:
        return "Nothing was learned: the training patients' classes differ by no more than chance."
    if side(over_euclidean(trial)) <= 0 and DROWNED in notes:
        return "Nothing was learned: the masks of such small shards hide how the classes differ."
    return ""


def learned(trial: TrialResult) -> str:
    """How the metric compares with Euclidean distance."""
    if trial.after is None or (gain := over_euclidean(trial)) is None or nothing_learned(trial):
        return ""
    text = f"The metric's AUROC is {percent(trial.after.learned.auroc)}%"
    if gain.margin is None:
        return f"{text}, on too few held-out events to tell it from that of Euclidean distance."
    how = ("not clearly different from", "above", "below")[side(gain)]
    return f"{text}, {how} that of Euclidean distance: {plus_minus(gain, signed=True)} points (95% interval)."


def largest_class_recall(trial: TrialResult) -> float | None:
    """The Recall@1 of always guessing the class with the most rows."""
    if trial.after is None:
        return None
    largest = int(np.sum([site.class_rows for site in trial.sites], axis=0).argmax())
    return trial.after.learned.class_queries[largest] / trial.after.learned.queries


def site_gain(result: SiteResult) -> Estimate | None:
    """The federated metric's AUROC at a site, less that of the site's own."""
    return None if result.alone is None else auroc_estimate(result.federated, result.alone)


def site_verdict(trial: TrialResult, result: SiteResult) -> str:
    found = side(site_gain(result))
    return (
        "unclear"
        if found == 0 or (found > 0 and nothing_learned(trial))
        else "gains"
        if found > 0
        else "loses"
    )


def events(class_rows: tuple[int, ...]) -> int:
    """The rows of the rarest class that has any, which limit what an AUROC can show; 0 with one class."""
    present = sorted(filter(None, class_rows))
    return present[0] if len(present) > 1 else 0


def mean_gain(results: Sequence[SiteResult]) -> Estimate | None:
    """The sites' mean gain, weighted by held-out rows, with an interval from how much the sites disagree."""
    known = [(found.mean, one.queries) for one in results if (found := site_gain(one))]
    if not known:
        return None
    gains, weights = np.array(known).T
    mean = np.average(gains, weights=weights)
    return estimate((mean + weights / weights.mean() * (gains - mean)).tolist())  # a ratio, linearised


def gain(trial: TrialResult) -> str:
    """Whether sites gain by joining."""
    if (mean := mean_gain(trial.site_results)) is None:
        return ""
    if nothing_learned(trial):
        return "No gain from joining is claimed, since no learning was confirmed."
    verdicts = Counter(site_verdict(trial, one) for one in trial.site_results if site_gain(one))
    return (
        f"Against training alone, the federated metric's AUROC is clearly higher at "
        f"{counted(verdicts['gains'], 'site')}, clearly lower at {verdicts['loses']:,} and unclear at "
        f"{verdicts['unclear']:,}. The mean gain is {'' if side(mean) else 'unclear: '}"
        f"{plus_minus(mean, signed=True)} points "
        f"(weighted by held-out rows{'; 95% interval over sites' if mean.n > 1 else ''})."
    )


def gain_caveats(trial: TrialResult) -> list[str]:
    """Which sites the comparison cannot speak for."""
    results = trial.site_results
    scored = [one for one in results if one.federated is not None and one.federated.auroc is not None]
    groups = {
        f"No interval, with under {FEWEST_EVENTS} held-out rows of a class": [
            one.name for one in scored if (found := site_gain(one)) and found.margin is None
        ],
        "Not compared, having no patients in the federation at the end": sorted(
            {site.name for site in trial.sites} - {one.name for one in results}
        ),
        "No model when training alone": [one.name for one in scored if one.alone is None],
        "No AUROC, for lack of held-out patients of two classes": sorted(
            {one.name for one in results} - {one.name for one in scored}
        ),
    }
    return [f"{meaning}: {some_sites(names)}." for meaning, names in groups.items() if names]


def some_sites(names: list[str], most: int = 8) -> str:
    """Their names, or only their number if there are many."""
    return ", ".join(names) if len(names) <= most else counted(len(names), "site")
