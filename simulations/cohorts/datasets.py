"""Data sets by name. Nothing is downloaded: the real tables are looked for in a folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pateraser_fl import Reading, ReadOptions, Schema, read_cohort
from pateraser_fl.arrays import Floats, Ints, repeated
from pateraser_fl.data.cohort import ONLY_SITE, Cohort
from pateraser_fl.errors import InputError, suggest
from simulations.hospitals import generate_cohort

DATA_VARIABLE = "PATERASER_DATA"


@dataclass(frozen=True)
class PublicTable:
    """A public table: the names that its file may have, how to read it, and where it is published."""

    files: tuple[str, ...]
    options: ReadOptions
    source: str


_STROKE_FILES = ("stroke-trial.csv", "IST_corrected.csv")
_STROKE_SOURCE = (
    "the International Stroke Trial (Sandercock, Niewada, Czlonkowska), doi:10.7488/ds/104"
)
_STROKE_BASELINE = (
    *(
        "RDELAY",
        "RCONSC",
        "SEX",
        "AGE",
        "RSLEEP",
        "RATRIAL",
        "RCT",
        "RVISINF",
        "RHEP24",
        "RASP3",
        "RSBP",
    ),
    *(f"RDEF{number}" for number in range(1, 9)),
    *("STYPE", "RXASP", "RXHEP"),
)

TABLES = {
    "diabetes": PublicTable(
        ("diabetes.csv", "diabetes_binary_5050split_health_indicators_BRFSS2015.csv"),
        ReadOptions(label="Diabetes_binary"),
        "Kaggle, alexteboul/diabetes-health-indicators-dataset",
    ),
    "cardio": PublicTable(
        ("cardio.csv", "cardio_train.csv"),
        ReadOptions(label="cardio", id="id"),
        "Kaggle, sulianova/cardiovascular-disease-dataset",
    ),
    "heart": PublicTable(
        ("heart.csv", "heart_disease_health_indicators_BRFSS2015.csv"),
        ReadOptions(label="HeartDiseaseorAttack"),
        "Kaggle, alexteboul/heart-disease-health-indicators-dataset",
    ),
    "stroke-by-country": PublicTable(
        _STROKE_FILES,
        ReadOptions(label="DIED", site="COUNTRY", features=_STROKE_BASELINE),
        _STROKE_SOURCE,
    ),
    "stroke-by-hospital": PublicTable(
        _STROKE_FILES,
        ReadOptions(label="DIED", site="HOSPNUM", features=_STROKE_BASELINE),
        _STROKE_SOURCE,
    ),
}
GENERATED = "hospitals"
"""The default data set, which `--cohort` configures."""
SYNTHETIC = (GENERATED, "paper-synthetic")
DATASETS = (*SYNTHETIC, "breast-cancer", *TABLES)


def find_table(name: str, data_dir: str | Path | None = None) -> Path | None:
    """The file of one of `TABLES` in `data_dir`, or else in the folder that PATERASER_DATA names."""
    folder = data_dir or os.environ.get(DATA_VARIABLE)
    if not folder:
        return None
    paths = (Path(folder, file + ending) for file in TABLES[name].files for ending in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)


def load_dataset(
    name: str, data_dir: str | Path | None = None, schema: Schema | None = None
) -> Reading:
    """One of `DATASETS`. A saved `schema` replaces the one that would be inferred from a file."""
    if name in TABLES:
        table = TABLES[name]
        path = find_table(name, data_dir)
        if path is None:
            raise InputError(
                f"Data set {name} needs {table.files[-1]} from {table.source}; "
                f"name its folder with --data-dir or {DATA_VARIABLE}.",
            )
        return read_cohort([path], table.options, schema)
    makers = {
        GENERATED: generate_cohort,
        "breast-cancer": _breast_cancer,
        "paper-synthetic": _paper_synthetic,
    }
    if name not in makers:
        raise InputError(f"There is no data set {name!r}; {suggest(name, DATASETS)}")
    cohort = makers[name]()
    return Reading(cohort, len(cohort))


def array_cohort(
    features: Floats,
    labels: Ints,
    names: Sequence[str] | None = None,
    classes: Sequence[str] = ("0", "1"),
) -> Cohort:
    """One site's cohort from arrays of numbers, with their scale, and the row numbers from 1 as ids."""
    n_rows, n_columns = features.shape
    schema = Schema.of_numbers(names or [f"x{number + 1}" for number in range(n_columns)], classes)
    ids = np.array([str(number + 1) for number in range(n_rows)], object)
    cohort = Cohort(
        schema,
        features,
        labels.astype(np.int64),
        ids,
        repeated(ONLY_SITE, n_rows),
    )
    return cohort.with_observed_scale()


def _breast_cancer() -> Cohort:
    """Breast Cancer Wisconsin (Wolberg, Street, Mangasarian), as scikit-learn ships it."""
    from sklearn.datasets import load_breast_cancer

    table = load_breast_cancer()
    return array_cohort(
        table.data,
        1 - table.target,
        list(table.feature_names),
        ("benign", "malignant"),
    )


def _paper_synthetic() -> Cohort:
    from sklearn.datasets import make_classification

    return array_cohort(
        *make_classification(100_000, 10, n_redundant=0, n_repeated=0, random_state=0)
    )
