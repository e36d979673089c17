"""What erasure does to future patients, even where it is exact: those who stay may no longer be typical.

The risks of one fixed set of held-out patients are predicted before and after. None of them leaves.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np
import pandas as pd

from pateraser_fl import Cohort, Model, Rows, Settings
from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.outcomes import kaplan_meier
from pateraser_fl.prediction import unlike_stored
from pateraser_fl.scoring import mean_auroc
from simulations.experiment.held_out import FEWEST_DESCRIBED, held_out_risks, split_rows
from simulations.experiment.measures import sample, trained_model

_LARGE_LOSS = 0.2
_LARGE_SHIFT = -math.log(1 - _LARGE_LOSS)
"""In the log odds of the risks: as far as the loss of that share of the events moves them."""
_SELECTION_LEVEL = 0.002
"""The chance that random erasures pass for selective: once by their outcome, and once by all groups."""
_SUBGROUP_LEVEL = 0.05
"""The chance that any group whose risks are right seems to have wrong ones."""
_MOST_LISTED = 8
_MOST_VALUES = 8
"""A number with more distinct values is cut into ranges, at `_QUANTILES`."""
_QUANTILES = (0.1, 1 / 3, 2 / 3, 0.9)


@dataclass(frozen=True)
class Shift:
    """One outcome in one group of held-out patients: its events, and those that the risks expected.

    With a time, events are those by the horizon, and `observed` is Kaplan-Meier's estimate.

    Attributes:
        large: whether the odds moved by a quarter or more.
        clear: whether it is large, and chance does not explain it.
    """

    group: str
    outcome: str
    patients: int
    rows: int
    observed: float
    expected_before: float
    expected_after: float
    direction: str
    large: bool
    clear: bool

    @property
    def change(self) -> float:
        """How far the expected events moved, as a share of the larger figure."""
        low, high = sorted([self.expected_before, self.expected_after])
        return 1 - low / high if high else 0

    @property
    def loss(self) -> float:
        """How much further the mean risk is from the observed share than it was."""
        after = abs(self.expected_after - self.observed)
        return (after - abs(self.expected_before - self.observed)) / self.rows


@dataclass(frozen=True)
class Shares:
    """A group's share of the training patients who left, and of those who stayed."""

    left: float
    stayed: float


@dataclass(frozen=True)
class Harm:
    """Who left, and what that did to the risks of the held-out patients.

    Attributes:
        left, stayed: training patients.
        selective: whether they differ by more than chance, and are enough to say so.
        outcomes, differences: by outcome, and for the groups that differ most. Empty if few left or stayed.
        overall: for each reported outcome; first any clear one that moved most, and then the rarest.
        subgroups: those with a clear shift that lost most.
        unlike: the held-out patients to whom `predict` no longer gives a risk; 0 if they are a handful.
        auroc_before, auroc_after: with a time, the concordance.
    """

    left: int
    stayed: int
    selective: bool
    outcomes: dict[str, Shares]
    differences: dict[str, Shares]
    overall: list[Shift]
    subgroups: list[Shift]
    unlike: int
    auroc_before: float | None
    auroc_after: float | None

    @property
    def clear_shifts(self) -> list[Shift]:
        """Any of these is a problem."""
        return [shift for shift in self.overall + self.subgroups if shift.clear]


def measure_harm(
    cohort: Cohort,
    present: Bools,
    *,
    settings: Settings,
    before: Model | None,
    after: Model,
    limit: int,
    horizon: float | None,
) -> Harm | None:
    """None unless a training row left, one stayed, and enough patients are held out to describe.

    Args:
        cohort, present: all who ever took part, and the rows that remain.
        before: the model of them all; None if it has yet to be trained.
        limit: the most held-out rows to score.
    """
    schema = settings.schema
    everyone, held_out = split_rows(cohort, np.ones_like(present), settings)
    remaining, _ = split_rows(cohort, present, settings)
    queries = sample(held_out, limit)
    if queries.n_patients < FEWEST_DESCRIBED or not 0 < len(remaining) < len(everyone):
        return None
    before = before or trained_model(cohort, settings)
    if before is None:
        return None
    old = held_out_risks(before, everyone, queries, schema, horizon)
    new = held_out_risks(after, remaining, queries, schema, horizon)

    # A patient is described by their first row, and has each outcome that one of their rows has.
    first = everyone.first_rows
    left = ~remaining.holds(everyone.keys[first])
    outcomes = [f"{schema.label} = {name}" for name in schema.classes]
    marks = [everyone.labels == label for label in range(len(outcomes))]
    shown = list(schema.events)
    if horizon and everyone.times is not None:  # it matters when, even where all have the event
        shown.append(len(outcomes))
        outcomes.append(f"{outcomes[1]} by {schema.time} = {horizon:g}")
        marks += [marks[1] & (everyone.times <= horizon), everyone.times > horizon]
    has = np.logical_or.reduceat(marks, np.flatnonzero(first), axis=1)
    n_left = int(left.sum())
    n_stayed = len(left) - n_left
    by_class = [(int(row[left].sum()), int(row.sum())) for row in has]

    def shares(gone: int, size: int) -> Shares:
        return Shares(round(gone / n_left, 3), round((size - gone) / n_stayed, 3))

    cells = []
    differences: dict[str, Shares] = {}
    subgroups = {}
    both = Cohort.join([Cohort.of_rows(schema, rows) for rows in (everyone.take(first), queries)])
    for trait, values in _traits(both):
        groups, places = _grouped(values)
        if len(groups) < 2:
            continue
        names = [f"{trait} is {group}" for group in groups]
        own, asked = np.split(places, [len(left)])
        for row in has:
            sizes = _frequent(own[row])
            gone = Counter(own[row & left].tolist())
            cells += [(gone[place], size) for place, size in sizes.items()]
        sizes = _frequent(own)
        in_column = {names[at]: shares(n, sizes[at]) for at, n in _frequent(own[left]).items()}
        differences |= _most_different(in_column, 1)
        for place in _frequent(asked[queries.first_rows]):
            subgroups[names[place]] = asked == place

    # A shift is the erasures' doing only if they thinned out some patients in particular, and by much.
    outcome_losses = _selected(by_class, left)
    group_losses = _selected(cells, left)
    by_outcome = any(gone >= _LARGE_LOSS * size for gone, size in outcome_losses)
    thinned = by_outcome or any(
        gone >= max(FEWEST_DESCRIBED, _LARGE_LOSS * size) for gone, size in group_losses
    )

    def shift(group: str, members: Bools, label: int, level: float) -> Shift:
        risks = old[members, label], new[members, label]
        rows = queries.take(members)
        return _shift(group, outcomes[label], rows, label, *risks, horizon, level)

    # If the outcome decided who left, the held-out patients need not confirm the overall shift.
    level = _SUBGROUP_LEVEL / ((1 + len(subgroups)) * len(schema.events)) if thinned else 0
    all_rows = np.ones(len(queries), bool)
    labels = sorted(schema.events, key=lambda label: by_class[label][1] or math.inf)
    overall = [shift("all", all_rows, label, math.inf if by_outcome else level) for label in labels]
    overall.sort(key=lambda shift: -shift.change if shift.clear else 0)
    shifts = [
        shift(group, members, label, level)
        for group, members in subgroups.items()
        for label in schema.events
        if thinned
    ]
    losers = [shift for shift in shifts if shift.clear and shift.loss > 0]
    losers.sort(key=lambda shift: -shift.loss)

    unlike = 0
    if thinned and not schema.shape:
        lost = unlike_stored(after, remaining, queries.features, schema) != ""
        lost &= unlike_stored(before, everyone, queries.features, schema) == ""
        unlike = queries.take(lost).n_patients

    described = min(n_left, n_stayed) >= FEWEST_DESCRIBED
    return Harm(
        left=n_left,
        stayed=n_stayed,
        selective=described and bool(outcome_losses or group_losses),
        outcomes={outcomes[at]: shares(*by_class[at]) for at in shown if described},
        differences=_most_different(differences, _MOST_LISTED) if described else {},
        overall=overall,
        subgroups=losers[:_MOST_LISTED],
        unlike=unlike if unlike >= max(FEWEST_DESCRIBED, queries.n_patients / 200) else 0,
        auroc_before=mean_auroc(old, queries),
        auroc_after=mean_auroc(new, queries),
    )


def _shift(
    group: str,
    outcome: str,
    rows: Rows,
    label: int,
    before: Floats,
    after: Floats,
    horizon: float | None,
    level: float,
) -> Shift:
    """A large shift is clear if the observed share lies on the side that the risks left, with p < level."""
    from scipy.stats import binom

    is_event = rows.labels == label
    share = kaplan_meier(is_event, rows.times, horizon).risk
    known = rows.n_patients
    if horizon and rows.times is not None:  # whoever was censored before it tells little
        known = rows.take(is_event | (rows.times >= horizon)).n_patients
    events = round(share * known)
    moved = after.sum() - before.sum()
    if moved < 0:
        direction = "too low" if after.mean() < share else "lower"
        chance = binom.sf(events - 1, known, after.mean())
    else:
        direction = "too high" if after.mean() > share else "higher"
        chance = binom.cdf(events, known, after.mean())

    # To first order, a step in the log odds moves a risk p by p(1 − p).
    middle = (before + after) / 2
    large = bool(abs(moved) > _LARGE_SHIFT * (middle * (1 - middle)).sum())
    return Shift(
        group,
        outcome,
        rows.n_patients,
        len(rows),
        observed=round(float(share) * len(rows), 1),
        expected_before=round(float(before.sum()), 1),
        expected_after=round(float(after.sum()), 1),
        direction=direction if large else "none",
        large=large,
        clear=large and bool(chance < level),
    )


def _selected(cells: list[tuple[int, int]], left: Bools) -> list[tuple[int, int]]:
    """The cells of whose patients too many left, by Fisher's exact test with Bonferroni's correction.

    Args:
        cells: how many of each left, and how many it had.
    """
    from scipy.stats import hypergeom

    gone, sizes = np.reshape(cells, (-1, 2)).T
    chances = hypergeom.sf(gone - 1, len(left), sizes, left.sum())
    return list(compress(cells, chances * len(cells) < _SELECTION_LEVEL))


def _most_different(groups: dict[str, Shares], count: int) -> dict[str, Shares]:
    ranked = sorted(groups, key=lambda name: groups[name].stayed - groups[name].left)
    return {name: groups[name] for name in ranked[:count]}


def _frequent(places: Ints) -> dict[int, int]:
    """The sizes of the groups that enough of those patients are in."""
    sizes = np.bincount(places[places >= 0]).tolist()
    return {place: size for place, size in enumerate(sizes) if size >= FEWEST_DESCRIBED}


def _traits(cohort: Cohort) -> Iterator[tuple[str, pd.Series]]:
    """The site and each column, carried ones included, as numbers or as text. A pixel is no trait."""
    schema = cohort.schema
    yield "site", pd.Series(cohort.sites)
    if not schema.shape:
        for column, values in zip(schema.columns, cohort.column_values(), strict=True):
            series = pd.Series(values)
            if column.kind == "category":
                series = series.map(dict(enumerate(column.categories)))
            yield column.name, series
    for name, texts in pd.DataFrame(cohort.carried, columns=schema.carried).items():
        known = texts.mask(texts == "")
        numbers = pd.to_numeric(known, errors="coerce")
        if numbers.count() == known.count():
            yield str(name), numbers
        else:  # letter case makes no group
            yield str(name), known.groupby(known.str.casefold()).transform("first")


def _grouped(series: pd.Series) -> tuple[list[str], Ints]:
    """The names of its values or ranges, and each row's place among them; -1 if it is missing."""
    places, values = pd.factorize(series, sort=True)
    if not pd.api.types.is_numeric_dtype(series):
        return list(values), places
    if len(values) <= _MOST_VALUES:
        return [f"{value:.12g}" for value in values], places

    # The ends are rounded, to be nobody's own values.
    cuts = np.nanquantile(series[np.isfinite(series)], _QUANTILES)
    digits = 1 - math.floor(math.log10(np.ptp(cuts) or 1))
    cuts = np.unique(cuts.round(digits))
    ends = [f"{cut:z.12g}" for cut in cuts]
    names = [f"up to {ends[0]}", *map(" to ".join, pairwise(ends)), f"over {ends[-1]}"]
    return names, np.where(places < 0, -1, cuts.searchsorted(series))
