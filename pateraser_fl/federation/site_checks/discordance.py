"""Which of several groups of rows, such as sites, differ from the rest by more than hospitals usually do.

A finding must pass a threshold of size by a margin that chance does not explain: large hospitals always
differ significantly, and small ones differ widely by chance.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.federation.site_checks.profiles import Profiles
from pateraser_fl.learning.scaling import TAIL

FEWEST_ROWS = 20
"""Fewer rows show only the grossest faults, and their means are close to the rows themselves."""
_FALSE_ALARMS = 0.01
"""The chance that one check flags any group that lies just at a threshold."""
_ODDS_RATIO = 3.0
"""Case mix alone often doubles the odds of an outcome."""
_SHIFT = 1.5
"""In standard deviations. Pounds for kilograms move a weight by five or more."""
_SPREAD_RATIO = 3.0
"""The spread of a skewed column, such as a length of stay, often doubles between hospitals."""
_AGREEMENT = 0.35
"""A group should separate the classes by at least this share of what the others do, along their direction."""
_AGREEMENT_IF_SHORT = 0.1
"""The same for an update from times, whose separation also shrinks if the site's follow-up is short."""
_EXCESS = 0.1
"""It is not short if observed and expected events differ by this share of the patients."""
_LEAST_PRECISION = 25.0
"""With fewer rows of the rarer class than about this, a missing link is no finding; an opposite one is."""
_SCATTERS = 3.0
"""Where the groups differ widely among themselves, one must also be this many of their deviations out."""
_FULL_VOICE = 200
"""Rows at which a group has half the greatest weight in what is usual, so that no large one decides alone."""
_ROWS_A_DEVIATION = 12
"""A masked group needs this many more rows for each unit of noise in its class counts."""


class Departure(NamedTuple):
    """Group `at` stands out in the class or column of that `number`.

    `own` and `usual` are a class's share, the separation of the classes, or a column's centre or,
    `in_spread`, its spread.
    """

    at: int
    number: int
    own: float
    usual: float
    in_spread: bool = False


def has_enough_rows(profiles: Profiles) -> Bools:
    """Which groups are large enough, beside their masks, for a check to show anything."""
    return (
        profiles.class_counts.sum(axis=1) >= FEWEST_ROWS + _ROWS_A_DEVIATION * profiles.count_noise
    )


def outcome_rates(profiles: Profiles) -> list[Departure]:
    """The groups in which the odds of a class are far from the usual ones."""
    counts = profiles.class_counts
    found = []
    rows = counts.sum(axis=1)
    classes = range(counts.shape[1])[-profiles.precision.shape[1] :]
    for number in classes:
        doubt = 0.5 + profiles.count_noise  # a count near 0 says little of the odds
        have = counts[:, number] + doubt
        lack = rows - counts[:, number] + doubt
        variance = 1 / have + 1 / lack
        error = np.sqrt(variance + np.square(variance * profiles.count_noise))
        far, _ = _far(np.log(have / lack), error, rows, np.log(_ODDS_RATIO), len(classes))
        shares = counts[:, number] / rows.clip(1)
        usual = _usual(shares, rows)
        found += [Departure(at, number, shares[at], usual[at]) for at in far]
    return found


def scales(profiles: Profiles, numeric: Bools) -> list[Departure]:
    """The groups in which a measurement has another centre or spread, as it has in other units."""
    found: list[Departure] = []
    tests = 2 * int(numeric.sum())
    for column in np.flatnonzero(numeric).tolist():
        known = np.flatnonzero(profiles.observed[:, column] >= FEWEST_ROWS / 2)
        rows = profiles.observed[known, column]
        centre = profiles.centre[known, column]
        spread = profiles.spread[known, column]
        varies = np.flatnonzero(spread > 0)
        if len(known) < 2 or not len(varies):
            continue
        unit = _median(spread[varies], rows[varies])
        error = np.hypot(
            np.maximum(spread, unit) / np.sqrt(rows), profiles.centre_noise[known, column]
        )
        # A skewed column in too small units piles up just under the usual centre, so a narrow one needs less.
        shift = _SHIFT * np.sqrt(np.clip(spread / unit, 1 / _SPREAD_RATIO**2, 1))
        far, usual = _far(centre / unit, error / unit, rows, shift, tests)
        departures = {at: Departure(known[at], column, centre[at], usual[at] * unit) for at in far}
        if len(varies) > 1:
            # The spread of a count that is mostly 0 rests on the other rows, whose share is about this.
            mean = _median(centre, rows)
            share = max((mean / np.hypot(mean, unit)) ** 2, TAIL)
            # Twice that of a normal column, for long tails.
            error = 1.5 / np.sqrt(share * rows[varies])
            wide, _ = _far(
                np.log(spread[varies]), error, rows[varies], np.log(_SPREAD_RATIO), tests
            )
            usual = _usual(spread, rows)
            for at in varies[wide]:
                departures.setdefault(at, Departure(known[at], column, spread[at], usual[at], True))
        found += departures.values()
    return found


def directions(profiles: Profiles, timed: bool) -> list[Departure] | None:
    """The groups whose classes are not separated as the others' are. None if no group could be judged.

    A bad group also spoils what the others are compared with, so the worst is set aside, and the rest are
    judged again. Of two groups that disagree, both are named.
    """
    agreement = np.full((len(profiles.precision), 1), _AGREEMENT)
    if timed and profiles.count_noise.any():
        shares = profiles.class_counts[:, 1] / profiles.class_counts.sum(axis=1)
        agreement[np.abs(shares - np.median(shares)) < _EXCESS] = _AGREEMENT_IF_SHORT
    trusted = np.ones(len(profiles.precision), bool)
    found: list[Departure] = []
    z = _z(profiles.precision.size)
    while trusted.sum() > 1:
        own, error, usual = _separations(profiles, trusted)
        judged = trusted[:, None] & (usual > 0) & (profiles.precision > 0)
        if not (judged.any() or found):
            return None
        opposed = own + 2 * error < 0
        judged &= opposed | (profiles.precision >= _LEAST_PRECISION)
        failing = judged & (own + z * error < agreement * usual)
        if not failing.any():
            break
        # Where a bad group cancels the others, `usual` is small, and so is a good group's shortfall.
        shortfall = np.where(failing, usual - np.maximum(own, -usual), 0.0)
        suspects = np.flatnonzero(failing.any(axis=1))
        if trusted.sum() > 2:
            suspects = shortfall.max(axis=1).argmax(keepdims=True)
        trusted[suspects] = False
        for at in suspects:
            number = shortfall[at].argmax()
            shown = own[at, number] if opposed[at, number] else max(own[at, number], 0.0)
            found.append(Departure(int(at), number, shown, usual[at, number]))
    return found


def _separations(profiles: Profiles, trusted: Bools) -> tuple[Floats, Floats, Floats]:
    """(k, c') each group's class difference along the discriminant of the other trusted groups, its
    standard error, and theirs less what chance adds to it: 0 unless that is clearly more than chance."""
    sampling = 1 / np.maximum(profiles.precision, 1e-12)
    mask = np.square(profiles.difference_noise)
    voice = trusted[:, None] / (1 + (sampling + mask) * _FULL_VOICE / 4)
    values, vectors = np.linalg.eigh(
        np.average(profiles.within, axis=0, weights=voice.sum(axis=1) + 1e-12)
    )
    # The ridge is for columns that repeat others, and grows with the noise that made an eigenvalue negative.
    ridge = 0.1 - min(values[0], 0)
    values = values.clip(0)
    within = (vectors * values) @ vectors.T
    others = np.maximum(voice.sum(axis=0) - voice, 1e-12)

    def of_others(values: Floats) -> Floats:
        return values.sum(axis=0) - values

    reference = of_others(voice[..., None] * profiles.differences) / others[..., None]
    axis = reference @ (vectors / (values + ridge)) @ vectors.T
    length = np.sqrt(np.maximum(np.einsum("kcd,kcd->kc", axis @ within, axis), 1e-24))
    noise = (
        of_others(voice**2 * sampling)[..., None] * values + of_others(voice**2 * mask)[..., None]
    )
    noise /= np.square(others[..., None]) * (values + ridge)
    signal = np.einsum("kcd,kcd->kc", axis, reference) - noise.sum(axis=2)
    clear = signal > 4 * np.sqrt(2 * np.square(noise).sum(axis=2))
    own = np.einsum("kcd,kcd->kc", axis, profiles.differences) / length
    error = np.sqrt(sampling + mask * np.square(axis).sum(axis=2) / length**2)
    return own, error, np.where(clear, signal / length, 0.0)


def _far(
    values: Floats, errors: Floats, rows: Floats, threshold: Floats | float, tests: int
) -> tuple[Ints, Floats]:
    """The positions of the values that stand out, and the usual value that each was compared with."""
    usual = _usual(values, rows)
    gaps = np.abs(values - usual)
    scatter = 0.0
    if len(values) == 2:
        errors = np.hypot(errors, errors[::-1])
    else:
        errors = np.hypot(errors, _median(errors, rows) / np.sqrt(len(values) / 2))
        scatter = 1.4826 * _median(gaps, rows)  # a normal deviation, from the median gap
    beyond_chance = gaps - _z(tests * len(values)) * errors
    return np.flatnonzero((beyond_chance > threshold) & (gaps > _SCATTERS * scatter)), usual


def _usual(values: Floats, rows: Floats) -> Floats:
    """For each of two groups the other's value; for more, their median."""
    return values[::-1] if len(values) == 2 else np.full(len(values), _median(values, rows))


def _median(values: Floats, rows: Floats) -> float:
    """Larger groups count for more, but none for as much as two others."""
    weights = 1 + rows / (rows + _FULL_VOICE)
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _z(tests: int) -> float:
    return NormalDist().inv_cdf(1 - _FALSE_ALARMS / tests)
