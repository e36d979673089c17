"""The federation as a scikit-learn classifier."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import column_or_1d

from pateraser_fl.arrays import Floats
from pateraser_fl.estimator import PatEraser
from pateraser_fl.prediction import Risks, predict_risks


class PatEraserClassifier(ClassifierMixin, PatEraser):
    """Risks from the vote of similar patients. An erased patient leaves both the metric and the vote.

    It takes the arguments of `PatEraser`, and has its attributes and methods, but `score` is the accuracy.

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

    def fit(self, X: Any, y: Any, patient_ids: Any = None, sites: Any = None) -> Self:
        """Train every shard. The arguments are those of `PatEraser.fit`."""
        if y is not None and np.asarray(y).ndim == 2:
            y = column_or_1d(y, warn=True)
        super().fit(X, y, patient_ids, sites)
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

    def predict_proba(self, X: Any) -> Floats:
        """(n, classes) the chance of each of `classes_`."""
        return self._risks(X).probabilities

    def predict_interval(self, X: Any) -> tuple[Floats, Floats]:
        """(n, classes) both ends of a 95% interval of each class's share among similar patients."""
        return self._risks(X).interval

    def predict(self, X: Any) -> Any:
        """(n,) the likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _risks(self, X: Any) -> Risks:
        model = self.model_
        features = self._features(X)
        # scikit-learn needs an answer for each row.
        if not self.schema_.have_values(features).all():
            warnings.warn(
                "A row without any value gets the risk of a typical patient.", stacklevel=3
            )
        risks = predict_risks(model, self._gallery, features, len(self.schema_.classes))
        return Risks(risks.votes[:, self._class_numbers], risks.class_rows[self._class_numbers])
