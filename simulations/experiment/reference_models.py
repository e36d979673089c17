"""What a consortium would fit if it could pool its rows: logistic regression, boosting or Cox regression.

Each chooses its regularisation by the likelihood of training patients that it sets aside, and is then fitted
to all training rows.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from pateraser_fl import Rows, Task
from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.learning.determinism import draw_below
from pateraser_fl.learning.model import standardise
from pateraser_fl.learning.scaling import local_scaling

_FOLDS = 5
_ENOUGH_ROWS = 2_000
"""Folds are set aside in turn until so many rows have been; fewer would choose by chance."""
_INVERSE_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0)
_LEAVES = (4, 16)
"""Nearly additive trees, which suit small tables, and ones with interactions."""
_TREES = (10, 25, 50, 80, 120, 180, 270, 400, 600)
_LARGE = 20_000
"""From so many rows, boosting takes steps of 0.1 instead of 0.05, and only the larger trees."""


def penalty(inverse: float) -> dict[str, float]:
    """The argument of `LogisticRegression` for that inverse penalty. scikit-learn 1.10 renamed it."""
    from sklearn.linear_model import LogisticRegression

    if "alpha" in LogisticRegression().get_params():
        return {"alpha": 1 / inverse}
    return {"C": inverse}


def is_learnable(rows: Rows) -> bool:
    """Whether the rows hold two classes, or with times an event."""
    return bool(rows.labels.any() if rows.times is not None else len(set(rows.labels)) > 1)


def reference_risks(
    training: Rows, queries: Floats, task: Task, horizon: float | None
) -> dict[str, Floats]:
    """By name, the (q, c) probabilities of each reference that suits the outcome."""
    if horizon:
        return {"cox": cox(training, queries, task, horizon)}
    fits = [logistic] if task.shape else [logistic, boosting]  # trees on pixels take hours
    return {fit.__name__: fit(training, queries, task) for fit in fits}


def cox(training: Rows, queries: Floats, task: Task, horizon: float) -> Floats:
    """(q, 2) the chances of no event and of one by the horizon, from ridge Cox regression.

    The penalty is chosen by the cross-validated partial likelihood, for which times are cut to percentiles.
    """
    from scipy.optimize import minimize
    from statsmodels.duration.hazard_regression import PHReg

    def fitted(model: Any, inverse: float, start: Floats) -> Floats:
        def loss(slopes: Floats) -> tuple[float, Floats]:
            pull = slopes / inverse
            return slopes @ pull / 2 - model.loglike(slopes), pull - model.score(slopes)

        return np.asarray(minimize(loss, start, jac=True, method="L-BFGS-B").x)

    rows, asked = _linear_inputs(training, queries, task)
    events = training.labels
    times = np.asarray(training.times)
    earlier = np.sort(times).searchsorted(times)
    coarse = 1 + earlier * 100 // len(times)
    everyone = PHReg(coarse, rows, events)
    losses = np.zeros(len(_INVERSE_PENALTIES))
    start = np.zeros(rows.shape[1])
    for aside in _folds(training):
        model = PHReg(coarse[~aside], rows[~aside], events[~aside])
        slopes = start
        for at, inverse in enumerate(_INVERSE_PENALTIES):
            slopes = fitted(model, inverse, slopes)
            losses[at] += model.loglike(slopes) - everyone.loglike(slopes)
    best = _INVERSE_PENALTIES[losses.argmin()]
    slopes = fitted(PHReg(times, rows, events), best, fitted(everyone, best, start))

    # Breslow's baseline
    at_risk = np.exp(rows @ slopes)[np.argsort(times)][::-1].cumsum()[::-1]
    baseline = (events / at_risk[earlier])[times <= horizon].sum()
    spared = np.exp(-baseline * np.exp(asked @ slopes))
    return np.column_stack([spared, 1 - spared])


def logistic(training: Rows, queries: Floats, task: Task) -> Floats:
    """(q, c) probabilities from logistic regression, with its L2 penalty chosen."""
    from sklearn.linear_model import LogisticRegression

    rows, asked = _linear_inputs(training, queries, task)
    losses = np.zeros(len(_INVERSE_PENALTIES))
    for aside in _folds(training):
        model = LogisticRegression(max_iter=1000, warm_start=True)
        losses += [
            _loss(model.set_params(**penalty(inverse)), rows, training.labels, aside, task)
            for inverse in _INVERSE_PENALTIES
        ]
    best = _INVERSE_PENALTIES[losses.argmin()] if losses.any() else 1.0
    model = LogisticRegression(**penalty(best), max_iter=1000)
    return _probabilities(model.fit(rows, training.labels), asked, task)


def boosting(training: Rows, queries: Floats, task: Task) -> Floats:
    """(q, c) probabilities from histogram gradient boosting on the raw columns, with its trees chosen."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    # A leaf takes 20 rows.
    used = np.isfinite(training.features).sum(axis=0) >= min(20, len(training))
    rows = training.features[:, used]
    folds = list(_folds(training))
    is_large = len(rows) >= _LARGE
    booster = partial(
        HistGradientBoostingClassifier,
        learning_rate=0.1 if is_large else 0.05,
        max_features=0.5,
        l2_regularization=5.0,
        early_stopping=False,
        warm_start=True,
        random_state=task.seed % 2**32,
    )
    tried = []
    for leaves in _LEAVES[1:] if is_large else _LEAVES:
        models = [booster(max_leaf_nodes=leaves) for _ in folds]
        last_loss = np.inf
        for trees in _TREES if folds else ():
            loss = sum(
                _loss(model.set_params(max_iter=trees), rows, training.labels, aside, task)
                for model, aside in zip(models, folds, strict=True)
            )
            tried.append((loss, leaves, trees))
            if loss > last_loss * (1 - 2e-4):  # more trees no longer help
                break
            last_loss = loss
    _, leaves, trees = min(tried, default=(0.0, _LEAVES[0], 100))
    model = booster(max_leaf_nodes=leaves, max_iter=trees)
    return _probabilities(model.fit(rows, training.labels), queries[:, used], task)


def _linear_inputs(training: Rows, queries: Floats, task: Task) -> list[Floats]:
    """Both with their columns scaled robustly and clipped, and an indicator for each that has gaps."""
    _, centre, spread = local_scaling(training.features, task.binary)
    has_gaps = np.isnan(training.features).any(axis=0)
    return [
        np.hstack([standardise(features, centre, spread), np.isnan(features[:, has_gaps])])
        for features in (training.features, queries)
    ]


def _folds(training: Rows) -> Iterator[Bools]:
    """The rows to set aside, by patient. A fold that would leave nothing to learn from is passed over."""
    fold = draw_below(training.keys, "reference fold", _FOLDS)
    seen = 0
    for number in range(_FOLDS):
        aside = fold == number
        if seen < _ENOUGH_ROWS and aside.any() and is_learnable(training.take(~aside)):
            seen += int(aside.sum())
            yield aside


def _probabilities(model: Any, rows: Floats, task: Task) -> Floats:
    found = np.zeros((len(rows), task.n_classes))
    found[:, model.classes_] = model.predict_proba(rows)
    return found


def _loss(model: Any, rows: Floats, labels: Ints, aside: Bools, task: Task) -> float:
    """Fit the model to the rows that are not set aside, and return its log loss on those that are."""
    model.fit(rows[~aside], labels[~aside])
    chances = _probabilities(model, rows[aside], task)[np.arange(aside.sum()), labels[aside]]
    return float(-np.log(chances + 1e-12).sum())
