"""The attack that knows nothing of the method: a regression from what a party sees to the erased row.

It is learned on shadow erasures, whose rows the attacker knows. With two models as its input it follows the
idea of Bertran et al. 2024 (arXiv 2405.20272), but learns the map from their change instead of deriving it.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from simulations.attacks.features import Features, Key

_PENALTIES = (
    1e-7,
    1e-4,
    1e-2,
    1e-1,
    1.0,
    10.0,
)  # of the kernel's mean diagonal: from exact to mostly noise
_INTERCEPT = 10.0  # a constant in the kernel, large enough that the intercept is hardly penalised
_FOLDS = 4  # of the cross-validation that has no closed form
_MOST_CLASSES = 10  # that get an entry of their own, to bound the time
_SHORTLIST = 3  # sets of features that each column may choose from; more would choose by luck
_FEWEST_ROWS = 10  # with a value in a column, for that column to be learned
_CLIP = 3.0  # spreads; most methods clip beyond this, so such a value teaches nothing
_SURE = 3.0  # standard errors by which estimates must follow the truth; the choice among many inflates it
_ROUNDING = (
    1e-6  # of the most variable feature: below it, single precision holds only rounding error
)


class _Fit(NamedTuple):
    """Linear estimates of k columns from m features.

    Attributes:
        weights, intercepts: (m, k) and (k,).
        held_out: (n, k) the estimates of the shadows, each from a fit without it.
    """

    weights: Floats
    intercepts: Floats
    held_out: Floats


class Regression:
    """Estimates each column from the set of features that did best for it under cross-validation.

    Args:
        matrices: (n, m) features of n shadow erasures, each of another patient.
        targets: (n, d + c) their rows and class indicators, as deviations in spreads; NaN is missing.
        n_classes: c.

    Attributes:
        held_out: (n, d + c) what `predict` gives for each shadow when that one is not learned from.
    """

    def __init__(
        self,
        matrices: Features,
        targets: Floats,
        n_classes: int,
    ) -> None:
        self.held_out: Floats = np.full(targets.shape, np.nan)
        self._lines: dict[int, tuple[Key, Floats, float]] = {}
        if len(targets) < _FEWEST_ROWS:
            return
        usable = np.abs(targets) <= _CLIP
        labels = targets[:, -n_classes:].argmax(axis=1)
        targets = np.nan_to_num(targets).clip(-_CLIP, _CLIP)
        shortlist = _shortlist(matrices, targets, labels, n_classes)

        # Columns that are usable in the same rows are fitted together.
        for rows in np.unique(usable.T, axis=0):
            if rows.sum() < _FEWEST_ROWS:
                continue
            columns = np.flatnonzero((rows == usable.T).all(axis=1))
            truth = targets[:, columns]
            fits = [
                (key, fit)
                for key in shortlist
                for fit in _fits(
                    matrices[key],
                    truth,
                    rows,
                    labels,
                )
            ]
            if fits:
                losses = [_loss(fit.held_out[rows], truth[rows]) for _, fit in fits]
                for at, best in enumerate(np.argmin(losses, axis=0)):
                    key, fit = fits[best]
                    line = _Fit(*(part[..., at] for part in fit))
                    self._keep(
                        columns[at],
                        key,
                        line,
                        truth[rows, at],
                        rows,
                    )

    @property
    def arrays(self) -> tuple[str, ...]:
        """The names of the arrays that it reads, the one that serves most columns first."""
        names = Counter(sorted(key[0] for key, _, _ in self._lines.values()))
        return tuple(name for name, _ in names.most_common())

    def predict(self, matrices: Features, count: int) -> Floats:
        """(count, d + c) estimates in the units of `targets`; NaN where nothing was learned."""
        estimates = np.full((count, self.held_out.shape[1]), np.nan)
        for column, (key, weights, intercept) in self._lines.items():
            if key in matrices:
                estimates[:, column] = matrices[key] @ weights + intercept
        return estimates

    def _keep(
        self,
        column: int,
        key: Key,
        line: _Fit,
        truth: Floats,
        rows: Bools,
    ) -> None:
        """Keep one column's line if it follows the truth, rescaled to be the truth plus an error.

        A regression shrinks towards the mean, and the decoder would do so a second time.
        """
        found = line.held_out[rows]
        deviations = truth - truth.mean()
        variation = np.square(deviations).sum()
        if not variation:
            return
        slope = deviations @ found / variation
        offset = found.mean() - slope * truth.mean()
        standard_error = np.std(found - slope * truth) / np.sqrt(variation)
        if slope > _SURE * standard_error + _ROUNDING:
            self.held_out[:, column] = (line.held_out - offset) / slope
            self._lines[column] = (key, line.weights / slope, (line.intercepts - offset) / slope)


def _shortlist(
    matrices: Features,
    targets: Floats,
    labels: Ints,
    n_classes: int,
) -> list[Key]:
    """The sets of features that do best at the values, and the one that does best at the label."""
    rows = np.ones(len(targets), bool)
    at_values = {}
    at_label = {}
    for key, matrix in matrices.items():
        fits = _fits(matrix, targets, rows, labels)
        losses = np.array([_loss(fit.held_out, targets) for fit in fits])
        if len(losses):
            at_values[key] = losses[:, :-n_classes].mean(axis=1).min()
            at_label[key] = losses[:, -n_classes:].mean(axis=1).min()
    best = sorted(at_values, key=at_values.__getitem__)[:_SHORTLIST]
    best += sorted(at_label, key=at_label.__getitem__)[:1]
    return list(dict.fromkeys(best))


def _loss(estimates: Floats, truth: Floats) -> Floats:
    """The mean squared error of each column, in which no one patient counts for more than a clipped value."""
    return np.square(estimates - truth).clip(max=_CLIP**2).mean(axis=0)


def _fits(
    matrix: Floats,
    targets: Floats,
    rows: Bools,
    labels: Ints,
) -> Iterator[_Fit]:
    """Each way to learn `targets` from those `rows` of the matrix; none if its features are constant."""
    mean = matrix[rows].mean(axis=0, dtype=float)
    spread = matrix[rows].std(axis=0, dtype=float)
    varies = spread > _ROUNDING * np.maximum(_ROUNDING * spread.max(), np.abs(mean))
    if not varies.any():
        return
    factor = 1 / np.where(varies, spread, np.inf)
    points = (matrix - mean) * factor
    fits = list(_ridge(points, targets, rows, varies.sum()))
    fits += _few_entries(points, targets, rows, labels)
    for fit in fits:
        weights = fit.weights * factor[:, None]
        yield _Fit(weights, fit.intercepts - mean @ weights, fit.held_out)


def _ridge(
    points: Floats,
    targets: Floats,
    rows: Bools,
    n_varying: int,
) -> Iterator[_Fit]:
    """A ridge regression for each penalty, with leave-one-out estimates in closed form."""
    length = np.sqrt(n_varying)
    points = points / length
    taught = points[rows]
    values, vectors = np.linalg.eigh(taught @ taught.T + _INTERCEPT)
    projected = vectors.T @ targets[rows]
    for penalty in _PENALTIES:
        inverse = 1 / (values.clip(0) + penalty)
        dual = vectors * inverse @ projected
        weights = taught.T @ dual
        intercepts = _INTERCEPT * dual.sum(axis=0)
        held_out = points @ weights + intercepts
        diagonal = vectors**2 @ inverse
        held_out[rows] = targets[rows] - dual / diagonal[:, None]
        yield _Fit(weights / length, intercepts, held_out)


def _few_entries(
    points: Floats,
    targets: Floats,
    rows: Bools,
    labels: Ints,
) -> list[_Fit]:
    """Each column from the entry that follows it best, and from that with the best within each class.

    This needs few shadows however long the array is, where it holds a value in plain or in sums by class.
    """
    squares = points**2
    columns = np.arange(targets.shape[1])
    classes = labels == np.unique(labels)[:_MOST_CLASSES, None]

    def best_entries(used: Bools) -> Ints:
        count = max(used.sum(), 1)
        variation = used @ squares - (used @ points) ** 2 / count
        variation[variation <= _ROUNDING] = np.inf
        deviations = targets[used] - targets[used].sum(axis=0) / count
        correlations = deviations.T @ points[used] / np.sqrt(variation)
        return np.abs(correlations).argmax(axis=1)

    def fit(used: Bools) -> Iterator[_Fit]:
        entries = np.column_stack([best_entries(group) for group in (used, *(used & classes))])
        for chosen in (entries[:, :1], entries):
            # One small least-squares problem for each column, solved side by side.
            design = np.dstack([points[:, chosen], np.ones(targets.shape)]).swapaxes(0, 1)
            taught = design[:, used]
            gram = taught.mT @ taught + _ROUNDING * np.eye(design.shape[2])
            solved = np.linalg.solve(gram, taught.mT @ targets[used].T[..., None])
            weights = np.zeros((points.shape[1], len(columns)))
            np.add.at(weights, (chosen, columns[:, None]), solved[:, :-1, 0])
            estimates = design @ solved
            yield _Fit(weights, solved[:, -1, 0], estimates[..., 0].T)

    fits = list(fit(rows))
    folds = np.cumsum(rows) % _FOLDS
    for fold in range(_FOLDS):
        left_out = rows & (folds == fold)
        for whole, without in zip(fits, fit(rows & ~left_out), strict=True):
            whole.held_out[left_out] = without.held_out[left_out]
    return fits
