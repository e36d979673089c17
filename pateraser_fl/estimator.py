"""The federation as a scikit-learn transformer."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from pateraser_fl.arrays import Floats, Texts
from pateraser_fl.data.in_memory import as_texts, memory_cohort, outcome_table
from pateraser_fl.data.infer.names import names_id
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.reading import FilePath, transform_ready
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import fold, folded
from pateraser_fl.errors import InputError, TrainingError, suggest
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.patients import Patient, PatientRef
from pateraser_fl.findings import Answer, Finding, StopError, stop
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.methods.method import Method
from pateraser_fl.methods.registry import load_method
from pateraser_fl.model_file import save_model
from pateraser_fl.neighbours import nearest
from pateraser_fl.scoring import score
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import Receipt


class _AbsentError(TrainingError, AttributeError):
    """Also an `AttributeError`, so that a notebook, which lists the attributes, passes over them."""


class PatEraser(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A patient-similarity metric, learned across sites, from which patients can be erased.

    Args:
        n_shards: shards at each site, or site -> shards. None chooses 1 to 20 by each site's size.
        method: a name such as "exact" or "fedavg", `module:Class`, or a `Method`.
        method_params: the settings of a named method.
        shared_ids: whether one id at two sites is one patient.
        schema: a fitted `schema_` or a saved one, instead of inferring kinds, categories, classes and scale.
            Method "private" needs one that was not inferred.
        mask_levels: site -> how strongly it masks its updates, as in a fitted `mask_levels_`. A site that is
            not named gets 1 to 2, by the size of its shards.
        ranges: column -> public (low, high), which method "private" needs. An array's columns are x0, x1...
        random_state: the key of every random choice.
        options: how to read X, as the arguments that a `StopError` names: `ReadOptions(missing=["age=999"])`.

    Attributes:
        model_: the matrix with its scaling; `model_.sha256` is its digest.
        components_: (d, d) L, with `transform(X) == model_.standardise(X) @ L.T` for the d encoded columns.
            A model with an encoder has none.
        schema_: the columns, classes and scale; `schema_.feature_names` are the encoded columns.
        n_shards_: site -> its number of shards.
        mask_levels_: site -> its mask level; empty for a method that uses no scale.
        seed_: the number that `random_state` gave.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> metric = PatEraser(n_shards=4).fit(X, y, patient_ids=range(len(y)))
        >>> len(metric.erase(17).shards)
        1
        >>> metric.transform(X).shape
        (569, 30)
    """

    def __init__(
        self,
        n_shards: int | Mapping[str, int] | None = None,
        *,
        method: str | Method = "exact",
        method_params: Mapping[str, Any] | None = None,
        shared_ids: bool = False,
        schema: Schema | None = None,
        mask_levels: Mapping[str, float] | None = None,
        ranges: Mapping[str, Sequence[float]] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        options: ReadOptions | None = None,
    ) -> None:
        self.n_shards = n_shards
        self.method = method
        self.method_params = method_params
        self.shared_ids = shared_ids
        self.schema = schema
        self.mask_levels = mask_levels
        self.ranges = ranges
        self.random_state = random_state
        self.options = options

    def fit(
        self,
        X: Any,
        y: Any,
        patient_ids: Any = None,
        sites: Any = None,
        time: Any = None,
        carry: Any = None,
    ) -> Self:
        """Train every shard.

        Args:
            X: (n, d) numbers with NaN for missing, or a DataFrame that may also hold text. Columns of numbers
                are all kept, unless they give a time's outcome away. Text is read as in a file, and each
                column that is left out gives a warning.
            y: (n,) up to 100 classes, taken exactly. Rows without one are left out, with a warning.
            patient_ids: (n,) a patient's rows share an id. Ids are compared as text: 17 is "17", but not
                "017". The default is each row's position from 0, whatever a DataFrame's index says;
                `erase` then needs `row_numbers=True`.
            sites: (n,) each row's hospital. The default is one site.
            time: (n,) times to the event or to censoring, or the name of that column of X. y then says
                which it was: 1 or 0, True or False, "dead" or "alive".
            carry: names of columns of X, or a DataFrame of columns, to store but keep out of the distance.
                Like the time, they may be absent from a later X.
        """
        self.__dict__.pop("_federation", None)  # a failed fit must not leave the old model in use
        if y is None:
            raise InputError("PatEraser requires y to be passed, but the target y is None.")
        settings = self._settings()
        options = replace(self.options or ReadOptions(), shared_ids=settings.shared_ids)
        outcomes, schema = outcome_table(X, y, time, carry, self.schema, options)
        self._beside = folded([schema.time, *schema.carried])
        is_table = isinstance(X, pd.DataFrame)
        self._raw = self.options is not None or (is_table and bool(self.schema or schema.time))
        rows = self._validated(X, reset=True)
        cohort, positions, findings = memory_cohort(
            rows, self._names, outcomes, patient_ids, sites, schema, options, is_table
        )
        _require_sites("n_shards", settings.shards, cohort.sites)
        _require_sites("mask_levels", settings.mask_levels, cohort.sites)
        _warn(findings)

        settings = replace(settings, schema=cohort.schema.with_ranges(self.ranges or {}))
        chosen = settings.with_sites(cohort)
        settings = replace(chosen, mask_levels={**chosen.mask_levels, **settings.mask_levels})
        # Reading checked them.
        federation = Federation.create(cohort, settings, respelled="different")
        _warn(settings.method.cautions(settings.schema))
        federation.train()

        # The rows to search, in the order of their keys, which decides ties.
        settings = federation.settings
        keys = settings.row_keys(cohort)
        order = np.argsort(keys, kind="stable")
        self._gallery = Rows(**cohort.take(order).arrays, keys=keys[order])
        self._positions = positions[order]
        # An array may be a shuffled part of the user's table, as in cross-validation.
        self._ids_are_clear = patient_ids is not None or (
            is_table
            and X.index.equals(pd.RangeIndex(len(X)))
            and not any(map(names_id, self._names))
        )
        self.schema_ = settings.schema
        self.n_shards_ = dict(settings.shards)
        self.mask_levels_ = dict(settings.mask_levels)
        self.seed_ = settings.seed
        self._federation = federation
        return self

    @property
    def model_(self) -> Model:
        """Raises `TrainingError` if erasures have left nothing to learn from."""
        check_is_fitted(self)
        if self._federation.model is None:
            raise _AbsentError(self._federation.coordinator.state.why_no_model)
        return self._federation.model

    @property
    def components_(self) -> Floats:
        """(d, d) the map that is applied to standardised rows."""
        if not self.model_.is_linear:
            raise _AbsentError("A model with an encoder has no components_; use transform.")
        return self.model_.matrix.T.copy()

    def get_mahalanobis_matrix(self) -> Floats:
        """(d, d) W, with which the squared distance of standardised rows is (a − b)ᵀW(a − b)."""
        return self.model_.mahalanobis

    def transform(self, X: Any) -> Floats:
        """Map rows to the (n, d) space in which Euclidean distance is the learned distance."""
        return self.model_.transform(self._features(X))

    def kneighbors(
        self,
        X: Any = None,
        n_neighbors: int = 5,
        return_distance: bool = True,
        *,
        return_ids: bool = False,
    ) -> Any:
        """The nearest training rows: (q, k) distances and (q, k) positions in the X given to `fit`.

        Positions do not shift after an erasure.

        Args:
            X: the q queries. Without it, they are the remaining training rows, in their order, and none
                finds its own patient.
            n_neighbors: k.
            return_distance: if False, return only the positions.
            return_ids: give patient ids instead of positions.
        """
        model = self.model_
        gallery = self._gallery
        patients = None
        most = len(gallery)
        points = model.transform(gallery.features)
        if X is None:
            order = np.argsort(self._positions)
            queries = points[order]
            patients = (gallery.keys, gallery.keys[order])
            _, rows_by_patient = np.unique(gallery.keys, return_counts=True)
            most -= rows_by_patient.max()
        else:
            queries = self.transform(X)
        if not (isinstance(n_neighbors, Integral) and 1 <= n_neighbors <= most):
            raise InputError(
                f"n_neighbors must be a whole number from 1 to {most}, got {n_neighbors!r}."
            )
        found, distances = nearest(points, queries, n_neighbors, patients=patients)
        named = (gallery.ids if return_ids else self._positions)[found]
        return (distances, named) if return_distance else named

    def score(self, X: Any, y: Any, time: Any = None) -> float:
        """The AUROC of the vote of each row's nearest training rows, or with times its concordance.

        It is NaN if y has only one class. `time` is as in `fit`; by default it is X's column of that name.
        """
        queries = self._scored_rows(X, y, time)
        scores = score(self.model_, self._gallery, queries, len(self.schema_.classes))
        return np.nan if scores is None or scores.auroc is None else scores.auroc

    def shards_of(self, ids: Any, *, row_numbers: bool = False) -> list[ShardId]:
        """A dry run: the shards that `erase(ids)` would retrain. Nothing changes."""
        patients = self._patients(ids, row_numbers)
        return self._federation.shards_of(*patients)

    def erase(self, ids: Any, *, row_numbers: bool = False) -> Receipt:
        """Erase one patient or several, with all their rows. If any id is unknown, nobody is erased.

        Args:
            ids: an id or a list of ids; `Patient(site, id)` or "SITE:ID" where two sites share one.
            row_numbers: after a fit without `patient_ids`, confirms that `ids` are positions in its X.

        Returns:
            The receipt, with the `shards` that retrained and the new `model_sha256`. If too few patients
            remain for a model, the erasure still succeeds, and `transform` then raises `TrainingError`.

        Raises:
            TrainingError: under method "private", the patients are erased but a shard had no release left.
                A warning comes first, when few are left.
        """
        patients = self._patients(ids, row_numbers)
        federation = self._federation
        places = federation.locate(*patients)
        ticket = federation.file_erasure(*patients, row_numbers=True)  # as `_patients` checked
        keys = np.concatenate([keys for slots in places.values() for keys in slots.values()])
        keep = ~self._gallery.belongs_to(keys)
        self._gallery = self._gallery.take(keep)
        self._positions = self._positions[keep]
        outcome = federation.run_pending()
        if outcome.pending:
            raise TrainingError(
                f"The erasure is not complete; fit again. {outcome.pending[0].reason}."
            )
        # No rows can be added here, so the hashes that keep a patient out are not needed. Old receipts hold
        # the digests of models that knew the patient.
        federation.stores.forget_erased()
        federation.coordinator.state.receipts.clear()
        federation.check_accounts(outcome)
        return next(receipt for receipt in outcome.receipts if receipt.ticket == ticket.id)

    def save(self, path: FilePath) -> None:
        """Write the model and its schema, without any row, as a .npz file for `load_model`."""
        save_model(path, self.model_, self.schema_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_federation")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.allow_nan = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.model_.matrix.shape[1]

    @property
    def _names(self) -> list[str]:
        unnamed = [f"x{at}" for at in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", unnamed))

    def _settings(self) -> Settings:
        """The parameters, checked, with a schema still to come."""
        each: Any = self.n_shards
        is_one_for_all = isinstance(each, Integral)
        method = self.method
        if isinstance(method, str):
            method = load_method(method, self.method_params)
        elif self.method_params or not isinstance(method, Method):
            raise InputError(
                f"method must be a name, or a Method without method_params, got {method!r}."
            )
        if not isinstance(self.schema, Schema | None):
            raise InputError(f"schema must be a Schema or None, got {type(self.schema).__name__}.")
        seed: Any = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        return Settings(
            Schema("", (), ()),
            method,
            seed=int(seed),
            shards={} if is_one_for_all else _by_site("n_shards", each, int),
            shards_per_site=int(each) if is_one_for_all else None,
            shared_ids=bool(self.shared_ids),
            mask_levels=_by_site("mask_levels", self.mask_levels, float),
        )

    def _validated(self, X: Any, reset: bool) -> Any:
        """X without the time and the carried columns: as numbers, or as a DataFrame that is to be read."""
        is_raw = self._raw
        if isinstance(X, pd.DataFrame):
            X = X.loc[:, [fold(str(name)) not in self._beside for name in X]]
            is_raw |= not all(map(is_numeric_dtype, X.dtypes))
            self._raw |= is_raw and reset
        if not is_raw:
            return validate_data(
                self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan"
            )
        rows = pd.DataFrame(validate_data(self, X, reset=reset, skip_check_array=True))
        return rows.set_axis(self._names, axis=1).reset_index(drop=True)

    def _scored_rows(self, X: Any, y: Any, time: Any) -> Rows:
        """Rows with their outcomes, as strangers to all who are stored."""
        check_is_fitted(self)
        options = replace(self.options or ReadOptions(), carry=())
        schema = replace(self.schema_, carried=())
        outcomes, schema = outcome_table(X, y, time, None, schema, options)
        rows = self._validated(X, reset=False)
        cohort, _, _ = memory_cohort(
            rows, self._names, outcomes, None, None, schema, options, False
        )
        return Rows(**cohort.arrays, keys=np.zeros(len(cohort), np.uint64))

    def _features(self, X: Any) -> Floats:
        return transform_ready(self._validated(X, reset=False), self.schema_, self.options)

    def _patients(self, ids: Any, row_numbers: bool) -> list[PatientRef]:
        check_is_fitted(self)
        if not (self._ids_are_clear or row_numbers):
            text = (
                "fit got no patient_ids, so an id would be a position in its X, which after a split "
                "or a shuffle is another person; fit again with patient_ids."
            )
            raise StopError([stop(text, Answer("to go by those positions", "row_numbers"))])
        if isinstance(ids, str | Patient) or not isinstance(ids, Iterable):
            ids = [ids]
        return list(map(_patient, ids))


def _patient(given: Any) -> PatientRef:
    if isinstance(given, Patient):
        return Patient(*as_texts(given, "ids"))
    return as_texts([given], "ids")[0]


def _by_site(parameter: str, given: Any, kind: type) -> dict[str, Any]:
    """A dict of ints or floats, or None, as one with text keys and without NumPy's types."""
    given = {} if given is None else given
    allowed = Integral if kind is int else Real
    if not (isinstance(given, Mapping) and all(isinstance(n, allowed) for n in given.values())):
        raise InputError(f"{parameter} must be one {kind.__name__} for each site, got {given!r}.")
    return dict(zip(as_texts(given, parameter), map(kind, given.values()), strict=True))


def _require_sites(parameter: str, named: Iterable[str], sites: Texts) -> None:
    present = set(sites)
    for site in named:
        if site not in present:
            raise InputError(
                f"{parameter} names the site {site!r}, which has no row; {suggest(site, present)}"
            )


def _warn(messages: Iterable[str | Finding]) -> None:
    for message in messages:
        warnings.warn(str(message), stacklevel=3)
