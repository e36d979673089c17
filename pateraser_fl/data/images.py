"""A cohort from arrays: images, or rows of numbers such as embeddings. No column is doubted or left out."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pateraser_fl.arrays import Floats, repeated
from pateraser_fl.data.cohort import ONLY_SITE, Cohort
from pateraser_fl.data.features import MAX_CELLS
from pateraser_fl.data.frames import pd
from pateraser_fl.data.ids import row_number_ids
from pateraser_fl.data.infer.checks import class_stops
from pateraser_fl.data.labels import read_labels
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.parsed import TableSet, unanswered
from pateraser_fl.data.readers.files import site_names
from pateraser_fl.data.schema import Column, Schema
from pateraser_fl.data.spelling import listed
from pateraser_fl.data.table import frame_table
from pateraser_fl.errors import InputError
from pateraser_fl.findings import Finding, raise_stops, settled

_PARTS = ("", "train_", "val_", "test_")
"""What may stand before `images` and `labels` in a file's keys. The last three are MedMNIST's."""


def array_cohort(rows: Any, labels: Any, schema: Schema | None = None) -> Cohort:
    """One site's cohort, whose ids are the row numbers from 1.

    Args:
        rows: an array, list or tensor: (n, d) numbers with NaN for missing, or images (n, h, w),
            (n, c, h, w) or (n, h, w, c). The last axis is the channels if it is shorter than the second
            and differs from the third.
        labels: (n,) or (n, 1) classes, as whole numbers or words.
        schema: a saved one. Without it, the rows give the scale: one for each column, or for each channel.

    Example:
        >>> array_cohort(np.ones((2, 8, 8, 3)), ["ill", "well"]).schema.shape
        (3, 8, 8)
    """
    features, shape = _flat(rows)
    outcome = _array(labels, "y")
    if outcome.shape not in ((len(features),), (len(features), 1)):
        raise InputError(
            f"X has {len(features):,} rows, and the labels have shape {outcome.shape}; give one class a "
            "row. Of multi-label data, choose one column; of one-hot labels, take the argmax."
        )
    if outcome.dtype.kind == "S":  # as h5py gives words
        outcome = np.char.decode(outcome, errors="replace")
    codes, found = pd.factorize(outcome.ravel(), sort=True)
    if codes.min() < 0 or "" in found.tolist() or (found.dtype.kind == "f" and (found % 1).any()):
        raise InputError("A label is missing or a fraction; give whole numbers or words.")
    classes = tuple(str(int(one) if found.dtype.kind in "bf" else one) for one in found)

    names = getattr(rows, "columns", [f"x{at + 1}" for at in range(features.shape[1])])
    columns = tuple(map(Column, map(str, names)))
    own = Schema("label", classes, columns, shape=shape, row_numbers=True)
    cohort = Cohort(
        own, features, codes, row_number_ids(len(codes)), repeated(ONLY_SITE, len(codes))
    )
    if schema:
        return under_schema(cohort, schema)
    if len(classes) < 2:
        raise InputError("The labels have one class; give rows of two classes or more.")
    return cohort.with_observed_scale()


def image_features(images: Any, schema: Schema) -> Floats:
    """The (n, d) features of new images: an array as for `array_cohort`, or the `Path` of an .npz file."""
    if isinstance(images, Path):
        images, _ = _read_file(images, ["images"])
    features, shape = _flat(images)
    if shape != schema.shape or features.shape[1] != len(schema.feature_names):
        wanted = schema.shape or (len(schema.feature_names),)
        raise InputError(f"The model takes rows of shape {wanted}, and these have another.")
    return features


def _flat(rows: Any) -> tuple[Floats, tuple[int, ...]]:
    """The (n, d) features, and the images' shape with the channels first; empty for other rows."""
    values = _array(rows, "X")
    if values.dtype.kind not in "biuf" or values.ndim not in (2, 3, 4) or not values.size:
        raise InputError(
            "X must be numbers of shape (n, d), (n, h, w), (n, h, w, c) or (n, c, h, w), "
            f"got {values.dtype} of shape {values.shape}."
        )
    if values.size > MAX_CELLS:
        raise InputError(f"X has over {MAX_CELLS:,} values; give fewer rows, or smaller images.")
    if values.ndim == 3:
        values = values[:, None]
    elif values.ndim == 4 and values.shape[1] > values.shape[3] != values.shape[2]:
        values = np.moveaxis(values, 3, 1)
    shape = values.shape[1:] if values.ndim == 4 else ()
    if np.isinf(values).any() or (shape and np.isnan(values).any()):
        raise InputError("X has an infinite value, or an image with NaN; mend or drop those rows.")
    return values.astype(np.float64, order="C").reshape(len(values), -1), shape


def under_schema(cohort: Cohort, saved: Schema) -> Cohort:
    """The cohort under a saved schema, which must have its columns and at least its classes."""
    own = cohort.schema
    is_alike = (own.feature_names, own.shape) == (saved.feature_names, saved.shape)
    if not (is_alike and set(own.classes) <= set(saved.classes)):
        raise InputError(
            "The saved settings are not for these rows, which have other columns or classes; "
            "add their --data or --dataset."
        )
    numbers = np.array(list(map(saved.classes.index, own.classes)))
    return replace(cohort, schema=saved, labels=numbers[cohort.labels])


def read_npz(
    paths: Sequence[Path], options: ReadOptions, schema: Schema | None
) -> tuple[Cohort, int, tuple[Finding, ...]]:
    """The cohort in .npz files, its number of rows, and how they were read. Each of several is a site."""
    if replace(options, site_name=None, shared_ids=False, as_is=()) != ReadOptions():
        raise InputError(
            "An .npz file has no columns to name or describe; give --data without such flags."
        )
    if len(paths) > 1 and (options.site_name or options.shared_ids):
        raise InputError("Each .npz file is a site with its own row numbers; join them in one.")
    images, labels, findings = zip(*map(_read_file, paths), strict=True)
    if len({part.shape[1:] for part in images}) > 1:
        raise InputError("The files' images differ in shape; resize them to one.")
    cohort = array_cohort(np.concatenate(images), np.concatenate(labels), schema)
    sizes = list(map(len, images))
    names = site_names(paths) if len(paths) > 1 else [options.site_name or ONLY_SITE]
    ids = np.concatenate(list(map(row_number_ids, sizes)))
    cohort = replace(cohort, ids=ids, sites=np.array(names, object).repeat(sizes))
    if not schema:
        cohort = replace(cohort, schema=_public_schema(cohort, options))
    return cohort, len(cohort), findings


def _public_schema(cohort: Cohort, options: ReadOptions) -> Schema:
    """With the event that a table of those labels would have. A class too rare to publish is a stop."""
    schema = cohort.schema
    # Files may hold different classes, and have no cell to mark as missing.
    pooled = replace(cohort, sites=repeated(ONLY_SITE, len(cohort)))
    stops = class_stops(pooled, np.arange(len(cohort)))
    raise_stops(replace(one, answers=one.answers[-1:]) for one in unanswered(stops, options.as_is))

    table = frame_table(pd.DataFrame({schema.label: np.array(schema.classes)[cohort.labels]}))
    labels = TableSet([table], cohort.sites, (), None, [])
    read, _ = read_labels(labels, Schema(schema.label, (), ()), True, schema.classes)
    return replace(schema, event=read.event)


def _read_file(path: Path, names: Sequence[str] = ("images", "labels")) -> list[Any]:
    """The arrays of those names, each with its parts joined, and last a `Finding` that says so."""
    try:
        with np.load(path, allow_pickle=False) as file:
            parts = [part for part in _PARTS if f"{part}images" in file]
            pairs = [[file[part + name] for name in names] for part in parts]
            keys = list(file)
        is_paired = all(len(pair[0]) == len(pair[-1]) for pair in pairs)
        images, *labels = map(np.concatenate, zip(*pairs, strict=True))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error):
        is_paired = False
    if not is_paired:
        raise InputError(
            f"{path} must be an .npz file with the arrays `images` and `labels`, of one length, or with "
            "MedMNIST's train_images, train_labels and so on. An array of objects is a pickle, and is "
            "never read."
        )
    used = [part + name for part in parts for name in names]
    unused = [key for key in keys if key not in used]
    text = f"{path.name}: {len(images):,} rows of shape {images.shape[1:]}, known by their numbers from 1."
    if len(parts) > 1:
        text += " The file's own split is not kept: its parts are joined, and patients are held out by hash."
    if unused:
        text += f" Not used: {listed(unused)}."
    return [images, *labels, settled(text)]


def _array(given: Any, name: str) -> np.ndarray:
    """A tensor may be on a GPU, or part of a graph."""
    try:
        return np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    except (RuntimeError, TypeError, ValueError):
        raise InputError(f"{name} is no array; give all its rows one shape and type.") from None
