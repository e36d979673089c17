"""Data sets by name. Nothing is downloaded: the real ones are looked for in a folder."""

import gzip
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pateraser_fl import Reading, ReadOptions, Schema, read_cohort
from pateraser_fl.data.images import array_cohort, under_schema
from pateraser_fl.errors import InputError, suggest
from simulations.hospitals import generate_cohort

DATA_VARIABLE = "PATERASER_DATA"
_DEBIAN_FASHION = "/usr/share/datasets/fashion-mnist"


class PublicTable(NamedTuple):
    """A public table: the names that its file may have, how to read it, and where it is published."""

    files: tuple[str, ...]
    options: ReadOptions
    source: str


def _stroke_trial(site: str) -> PublicTable:
    """With the columns that were known at randomisation."""
    baseline = (
        "RDELAY RCONSC SEX AGE RSLEEP RATRIAL RCT RVISINF RHEP24 RASP3 RSBP "
        "RDEF1 RDEF2 RDEF3 RDEF4 RDEF5 RDEF6 RDEF7 RDEF8 STYPE RXASP RXHEP"
    )
    return PublicTable(
        ("stroke-trial.csv", "IST_corrected.csv"),
        ReadOptions(label="DIED", site=site, features=tuple(baseline.split())),
        "the International Stroke Trial (Sandercock, Niewada, Czlonkowska), doi:10.7488/ds/104",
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
    "stroke-by-country": _stroke_trial("COUNTRY"),
    "stroke-by-hospital": _stroke_trial("HOSPNUM"),
}
GENERATED = "hospitals"
"""The default data set, which `--cohort` configures."""
SYNTHETIC = (GENERATED, "paper-synthetic")
DATASETS = (*SYNTHETIC, "breast-cancer", "digits", "fashion-mnist", *TABLES)


def find_table(name: str, data_dir: str | Path | None = None) -> Path | None:
    """The file of one of `TABLES` in `data_dir`, or else in the folder that PATERASER_DATA names."""
    return _find(TABLES[name].files, data_dir)


def load_dataset(
    name: str, data_dir: str | Path | None = None, schema: Schema | None = None
) -> Reading:
    """One of `DATASETS`. A saved `schema` replaces the one that would be inferred."""
    if name in TABLES:
        table = TABLES[name]
        path = find_table(name, data_dir)
        if path is None:
            raise _not_found(name, table.files[-1], table.source)
        return read_cohort([path], table.options, schema)
    cohort = generate_cohort() if name == GENERATED else array_cohort(*_arrays(name, data_dir))
    return Reading(under_schema(cohort, schema) if schema else cohort, len(cohort))


def _arrays(name: str, data_dir: str | Path | None) -> Iterable[Any]:
    """The rows and the labels."""
    if name == "fashion-mnist":  # Xiao, Rasul and Vollgraf. Its test images follow the others.
        return [
            np.concatenate([_idx(f"{part}-{kind}-ubyte", data_dir) for part in ("train", "t10k")])
            for kind in ("images-idx3", "labels-idx1")
        ]
    from sklearn import datasets

    if name == "digits":  # Alpaydin and Kaynak
        digits = datasets.load_digits()
        return digits.images, digits.target
    if name == "breast-cancer":  # Wolberg, Street and Mangasarian
        table = datasets.load_breast_cancer(as_frame=True)
        return table.data, table.target_names[table.target]
    if name == "paper-synthetic":
        return tuple(datasets.make_classification(100_000, 10, n_redundant=0, random_state=0))
    raise InputError(f"There is no data set {name!r}; {suggest(name, DATASETS)}")


def _idx(file: str, data_dir: str | Path | None) -> np.ndarray:
    """The bytes in an idx file of Fashion-MNIST. Its fourth byte counts the axes, whose lengths follow."""
    path = _find([file], data_dir) or _find([file], _DEBIAN_FASHION)
    if path is None:
        source = "zalandoresearch/fashion-mnist, or Debian's package dataset-fashion-mnist"
        raise _not_found("fashion-mnist", file, source)
    try:
        content = path.read_bytes()
        if path.suffix == ".gz":
            content = gzip.decompress(content)
        shape = np.frombuffer(content, ">u4", content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (EOFError, IndexError, OSError, ValueError, zlib.error):
        raise InputError(f"{path} is damaged, or no idx file of bytes; fetch it again.") from None


def _find(files: Iterable[str], data_dir: str | Path | None) -> Path | None:
    folder = data_dir or os.environ.get(DATA_VARIABLE)
    if not folder:
        return None
    paths = (Path(folder, file + ending) for file in files for ending in ("", ".gz"))
    return next(filter(Path.is_file, paths), None)


def _not_found(name: str, file: str, source: str) -> InputError:
    return InputError(
        f"Data set {name} needs {file} from {source}; name its folder with --data-dir or {DATA_VARIABLE}."
    )
