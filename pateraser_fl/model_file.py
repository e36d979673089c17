"""A model and its schema as one .npz file, which holds numbers and JSON but no pickle."""

import hashlib
import io
import json
import os
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.readers.text import read_bytes
from pateraser_fl.data.reading import FilePath, transform_ready
from pateraser_fl.data.schema import Schema
from pateraser_fl.errors import InputError
from pateraser_fl.learning.model import Model, declared

FORMAT = 3
"""Format 2 adds an encoder's arrays, and format 3 the schema's scale. All are read alike."""

_MAX_BYTES = 64_000_000
"""What a compressed file may unpack to: two matrices for 2,000 columns."""


@dataclass(frozen=True, eq=False)
class SavedModel:
    """A model with the schema that turns raw rows into its columns. Later erasures do not reach it.

    Attributes:
        model: the matrix, its scaling and any encoder.
        schema: the columns and classes that it was trained with.
    """

    model: Model
    schema: Schema

    @property
    def sha256(self) -> str:
        """The model's digest, as in receipts."""
        return self.model.sha256

    def transform(self, rows: Any, options: ReadOptions | None = None) -> Floats:
        """Map rows to the (n, d) learned space, in which Euclidean distance is the learned distance.

        Args:
            rows: a file's path or a DataFrame of raw rows, or an array of the encoded columns.
            options: the file's format, and the `site_name` whose rules apply.
        """
        return self.model.transform(transform_ready(rows, self.schema, options))


def save_model(path: FilePath, model: Model, schema: Schema) -> None:
    """Write a model file for `load_model`, whole or not at all. It holds no row.

    Args:
        path: the file, usually named model.npz.
        model, schema: a trained model, and the schema of its settings.
    """
    model = declared(model)
    about = json.dumps({"schema": schema.to_dict(), "notes": list(model.notes)})
    arrays: dict[str, Any] = {
        "format": np.array(FORMAT),
        **model.to_arrays(),
        "about": np.array(about),
        "checksum": np.array(_checksum(model, about)),
    }
    target = Path(path)
    scratch = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with scratch.open("wb") as file:
            np.savez(file, **arrays)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def load_model(path: FilePath) -> SavedModel:
    """Load a model that this or an earlier release saved.

    Args:
        path: a model.npz, or a folder that `--out` wrote.

    Raises:
        InputError: the file is damaged, is no model, or is from a newer release.

    Example:
        >>> model = load_model("run/model.npz")  # doctest: +SKIP
        >>> points = model.transform("new-patients.csv")  # doctest: +SKIP
    """
    path = Path(path)
    if path.is_dir():
        path /= "model.npz"
    content = read_bytes(path)
    try:
        return _checked(_arrays(content), path)
    except InputError:
        raise
    except (
        ValueError,
        KeyError,
        TypeError,
        OSError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ):
        raise InputError(
            f"{path} is damaged or is no PatEraser-FL model; copy or save it again."
        ) from None


def _arrays(content: bytes) -> Arrays:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > max(_MAX_BYTES, len(content)):
            raise ValueError("larger than any model")
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)))
            for name in archive.namelist()
        }


def _checked(arrays: Arrays, path: Path) -> SavedModel:
    version = int(arrays["format"])
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, from a newer release; upgrade PatEraser-FL to read it."
        )
    about = str(arrays["about"])
    facts = json.loads(about)
    model = Model.from_arrays(arrays, tuple(facts["notes"]))
    first_format = 1 if model.is_linear else 2
    if version < first_format or str(arrays["checksum"]) != _checksum(model, about):
        raise ValueError("changed since it was saved")
    schema = Schema.from_dict(facts["schema"])
    shape = (len(schema.feature_names),)
    scaling_fits = model.centre.shape == model.spread.shape == shape
    if not scaling_fits or model.transform(model.centre[None]).ndim != 2:
        raise ValueError("not the schema's columns")
    return SavedModel(model, schema)


def _checksum(model: Model, about: str) -> str:
    return hashlib.sha256(f"{model.sha256}{about}".encode()).hexdigest()
