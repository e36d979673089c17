"""The federation as a scikit-learn classifier."""

import warnings
from collections import Counter
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from pateraser_fl.arrays import Floats
from pateraser_fl.errors import InputError
from pateraser_fl.estimator import PatEraser
from pateraser_fl.prediction import Risks, predict_risks, unlike_stored
from pateraser_fl.scoring import auroc


class PatEraserClassifier(ClassifierMixin, PatEraser):
    """Risks from the trend and the similar patients. An erased patient leaves those, and the metric.

    It takes the arguments of `PatEraser`, and has its attributes and methods, but its own `score`.

    Attributes:
        classes_: the values of y, sorted. Like the schema, they are fixed by `fit`.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> classifier = PatEraserClassifier().fit(X, y, patient_ids=range(len(y)))
        >>> receipt = classifier.erase(17)
        >>> classifier.predict_proba(X[:3]).shape
        (3, 2)
    """

    def fit(
        self,
        X: Any,
        y: Any,
        patient_ids: Any = None,
        sites: Any = None,
        time: Any = None,
        carry: Any = None,
    ) -> Self:
        """Train every shard. The arguments are those of `PatEraser.fit`."""
        if y is not None and np.asarray(y).ndim == 2:
            y = column_or_1d(y, warn=True)
        super().fit(X, y, patient_ids, sites, time, carry)
        # The schema knows a class by its text. The caller gets back the value that its first row had in y.
        order = np.argsort(self._positions)
        numbers, first = np.unique(self._gallery.labels[order], return_index=True)
        first_rows = self._positions[order][first]
        values: Any = np.asarray(y, object if isinstance(y, list | tuple) else None)[first_rows]
        if values.dtype == object:
            values = values.tolist()
        self.classes_, by_value = np.unique(values, return_index=True)
        self._class_numbers = numbers[by_value]
        return self

    def predict_proba(self, X: Any, horizon: float | None = None) -> Floats:
        """(n, classes) the chance of each of `classes_`; with a time, of the event by `horizon`, or none."""
        return self._risks(X, horizon).probabilities[:, self._class_numbers]

    def predict_interval(self, X: Any, horizon: float | None = None) -> tuple[Floats, Floats]:
        """(n, classes) both ends of a 95% interval of those chances."""
        low, high = self._risks(X, horizon).interval
        return low[:, self._class_numbers], high[:, self._class_numbers]

    def predict(self, X: Any) -> Any:
        """(n,) the likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None, time: Any = None) -> float:  # type: ignore[override]
        """The accuracy; with a time, the concordance of the predicted risks."""
        check_is_fitted(self)
        if not self.schema_.time:
            return float(super().score(X, y, sample_weight))
        if sample_weight is not None:
            raise InputError("The concordance takes no sample_weight; leave it out.")
        rows = self._scored_rows(X, y, time)
        risks = predict_risks(self.model_, self._gallery, rows.features, self.schema_)
        found = auroc(risks.probabilities[:, 1], rows.labels == 1, rows.times)
        return np.nan if found is None else found

    def _risks(self, X: Any, horizon: float | None) -> Risks:
        model = self.model_
        features = self._features(X)
        risks = predict_risks(model, self._gallery, features, self.schema_, horizon)
        risks.require_follow_up()
        # scikit-learn needs an answer for each row.
        reasons = Counter(filter(None, unlike_stored(model, self._gallery, features, self.schema_)))
        if reasons:
            rows = "; ".join(f"{count:,} {reason}" for reason, count in reasons.items())
            warnings.warn(f"The risks of some rows are guesses: {rows}.", stacklevel=3)
        return risks
