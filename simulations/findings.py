"""What a trial showed, as the sentences that the terminal and the report share."""

from statistics import median

import numpy as np

from pateraser_fl.federation.coordinator import Round
from pateraser_fl.learning.private import Private
from pateraser_fl.methods import method_name
from simulations.comparison.formats import counted, duration, plus_minus
from simulations.comparison.intervals import Estimate, estimate
from simulations.inputs import Inputs
from simulations.site_results import SiteResult
from simulations.trial import Trial

_FEW_QUERIES = 100


def overview(inputs: Inputs, trial: Trial) -> str:
    sites = counted(len(trial.sites), "site" if inputs.split is None else "simulated site")
    return (
        f"{'Synthetic patients' if inputs.synthetic else 'Patients'} ({inputs.source}): "
        f"{counted(len(inputs.cohort), 'row')}, {counted(len(trial.settings.schema.columns), 'column')}, "
        f"{sites}, {counted(sum(site.shards for site in trial.sites) or trial.shards, 'Flower client')}"
    )


def equality(trial: Trial, patients: str | None = None) -> str:
    """The comparison with retraining. `patients` says on whom that was done."""
    name = f"With method {method_name(trial.settings.method)}, the model"
    patients = patients or ("without the erased patients" if trial.erasures else "on the same patients")
    reference = f"retraining from scratch {patients}"
    if trial.equals_retrain and not trial.always_equal:
        return f"{name} equals {reference}, but differed at a checkpoint where no request was waiting."
    if trial.model is None and trial.equals_retrain:
        return f"{name} is gone, and {reference} gives none either."
    if trial.equals_retrain:
        return f"{name} equals {reference}, bit for bit."
    distance = trial.distance_to_retrain
    text = f"{name} differs from {reference}" + ("." if distance is None else f" (distance {distance:.2g}).")
    if trial.model is None:
        text = f"{name} is gone, though {reference} gives one."
    if isinstance(trial.settings.method, Private) and trial.equals_replay:
        return f"{text} The cause: {trial.settings.method.why_silent}."
    if trial.equals_replay is not None:
        equal = "is equal" if trial.equals_replay else "still differs"
        text += f" Given the same partition and scaler, it {equal}."
    return text


def working_rounds(trial: Trial) -> list[Round]:
    """The erasure rounds whose cost is a fair sample: a client was asked, and all answered."""
    return [one for one in trial.erasures if one.contacted and not one.failed]


def retraining_seconds(trial: Trial) -> float:
    """The median over the checkpoints, where there are any: one short timing is noisy."""
    return median([one.retraining.seconds for one in trial.checkpoints] or [trial.retraining.seconds])


def cost(trial: Trial) -> str:
    if not (rounds := working_rounds(trial)):
        return ""
    each, whole = median(one.seconds for one in rounds), retraining_seconds(trial)
    most = max(len(one.contacted) for one in rounds)
    clients = "1 client" if most == 1 else f"up to {most:,} clients"
    batch = median(trial.requests or [1])
    subject = "An erasure round" if batch <= 1 else f"A round of {batch:,.0f} erasure requests"
    return (
        f"{subject} contacted {clients} and took {duration(each)} (median). Retraining every client "
        f"took {duration(whole)}, {whole / each:.1f} times as long."
    )


def points(difference: float) -> str:
    return f"{100 * difference:+z.2f}"


def auroc_gain(result: SiteResult) -> float | None:
    """The federated metric's AUROC at a site, less that of the site's own."""
    ours, theirs = (None if one is None else one.auroc for one in (result.federated, result.alone))
    return None if ours is None or theirs is None else ours - theirs


def mean_gain(trial: Trial) -> Estimate | None:
    """The sites' mean gain, weighted by held-out rows, with an interval from how much the sites disagree."""
    known = [(value, one.queries) for one in trial.site_results if (value := auroc_gain(one)) is not None]
    if not known:
        return None
    gains, weights = np.array(known).T
    mean = np.average(gains, weights=weights)
    return estimate((mean + weights / weights.mean() * (gains - mean)).tolist())  # a ratio, linearised


def gain(trial: Trial) -> str:
    """Whether sites gain by joining."""
    if (mean := mean_gain(trial)) is None:
        return ""
    signs = [np.sign(value) for one in trial.site_results if (value := auroc_gain(one)) is not None]
    same = f", equal at {signs.count(0):,}" if 0 in signs else ""
    return (
        f"Against training alone, the federated metric's AUROC is higher at {counted(signs.count(1), 'site')}"
        f"{same} and lower at {signs.count(-1):,}. The mean gain is {plus_minus(mean, signed=True)} points "
        f"(weighted by held-out rows{'; 95% interval over sites' if mean.n > 1 else ''})."
    )


def gain_caveats(trial: Trial) -> list[str]:
    """Which sites the comparison cannot speak for."""
    results = trial.site_results
    scored = [one for one in results if one.federated is not None and one.federated.auroc is not None]
    groups = {
        f"Fewer than {_FEW_QUERIES} held-out rows, so that chance can move the AUROC by several points": [
            one.name for one in scored if one.queries < _FEW_QUERIES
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


def thin_shards(trial: Trial) -> list[str]:
    noisy = isinstance(trial.settings.method, Private)
    why = "since noise hides the class counts" if noisy else "for lack of pairs to learn from"
    groups = {
        "Too few patients to send an update": {site.name: site.silent_shards for site in trial.sites},
        f"No vote, {why}": {site.name: site.voteless_shards for site in trial.sites},
    }
    return [
        f"{meaning}: {counted(sum(counts.values()), 'shard')}, at {some_sites(names)}."
        for meaning, counts in groups.items()
        if (names := [name for name, count in counts.items() if count])
    ]


def notes(trial: Trial) -> list[str]:
    name = method_name(trial.settings.method)
    return [f"Note on {name}: {note}" for note in (() if trial.model is None else trial.model.notes)]


def why_exact(exact: Trial, paper: Trial) -> str:
    text = (
        "Method exact is the default because a shard's update depends on its own patients alone, so "
        "erasing one gives the model that never saw them. Method paper is PatEraser as published: its "
        "partition and scaler remember erased patients"
    )
    ours, theirs = (None if one.after is None else one.after.learned.auroc for one in (exact, paper))
    if ours is None or theirs is None:
        return f"{text}."
    side = (
        "and here its AUROC is {:.1f} points lower"
        if theirs <= ours
        else "though here its AUROC is {:.1f} points higher"
    )
    return f"{text}, {side.format(100 * abs(ours - theirs))}."


def some_sites(names: list[str], most: int = 8) -> str:
    """Their names, or only their number if there are many."""
    return ", ".join(names) if len(names) <= most else counted(len(names), "site")
