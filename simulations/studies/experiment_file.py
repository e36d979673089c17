"""A comparison as a TOML file that repeats it.

The file holds nothing that is computed from a patient's id or an erasure's condition alone, since a digest
of either can be guessed. It names such options as `withheld`, and they are given again.
"""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import tomli_w

from pateraser_fl import InputError, Method
from pateraser_fl.cli.options import flag_name
from pateraser_fl.methods.registry import method_name
from pateraser_fl.settings_file import read_toml
from pateraser_fl.validation import validate
from simulations.experiment.resume import is_in_a_file
from simulations.experiment.shared_work import cohort_digest, parts_digest
from simulations.options.commands import CompareOptions
from simulations.options.inputs import Inputs
from simulations.scenarios.scenario_file import BUILT_IN
from simulations.studies.entries import Entries
from simulations.studies.tuning import Choice

FORMAT = 1
FILE_NAME = "experiment.toml"

_OF_THE_MACHINE = ("out", "json", "jobs", "jobs_on", "data_dir")
_PATHS = ("data", "settings", "scenario")
_IDENTIFYING = {"erase": "erase_file", "erase_file": "erase_file", "erase_where": "erase_where"}
"""The options that no file may hold, each with the name under which it is asked for again."""


@dataclass(frozen=True)
class _MethodTable:
    implementation: str
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Experiment:
    """The keys of an experiment file.

    Attributes:
        data_sha256: of the rows, ids and sites as they were read.
        withheld: the options that must be given again.
        options: the keywords of `compare`. Paths start in the file's folder.
        methods: by the name that tables show, with every setting that is not tuned.
        models: for each line of the tables, the digest of each seed's last model; empty if it had none.
    """

    format: int
    versions: str = ""
    data_sha256: str = ""
    withheld: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    methods: dict[str, _MethodTable] = field(default_factory=dict)
    models: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        options: CompareOptions,
        inputs: Inputs,
        entries: Entries,
        choices: Collection[Choice],
        versions: str,
    ) -> Self:
        """The experiment that gave those entries. Its paths are absolute."""
        methods = {}
        for entry in entries.entries:
            tuned = [key for one in choices if one.method == entry.method for key in one.settings]
            methods[entry.method] = _method_table(entry.settings.method, tuned)
        tables = {name: table for name, table in methods.items() if table}

        given = options.given() | {
            "seed": entries.seeds[0],
            "test_share": inputs.settings.test_share,
        }
        if tables == methods:
            given.pop("methods")
            given.pop("set", None)
        else:
            tables = {}
        kept = {}
        withheld = set()
        for name, value in given.items():
            if name in _IDENTIFYING:
                withheld.add(_IDENTIFYING[name])
            elif name not in _OF_THE_MACHINE:
                try:
                    kept[name] = _plain(value)
                except TypeError:
                    withheld.add(name)
        kept = _with_paths(kept, os.path.abspath)
        digest = _data_digest(inputs)
        return cls(FORMAT, versions, digest, sorted(withheld), kept, tables, _models(entries))

    @classmethod
    def read(cls, path: Path) -> "Experiment":
        """The experiment in a file, with paths that start in the current folder."""
        table = read_toml(path)
        if isinstance(table.get("format"), int) and table["format"] > FORMAT:
            raise InputError(f"{path} is from a newer release; upgrade PatEraser-FL to read it.")
        try:
            found: Experiment = validate(cls, table)
        except InputError as error:
            raise InputError(f"{path} is no experiment file. {error}") from None
        options = _with_paths(found.options, lambda name: os.path.normpath(path.parent / name))
        return replace(found, options=options)

    def text(self, folder: Path) -> str:
        """The file, for a place in that folder."""

        def relative(path: str) -> str:
            with suppress(ValueError):  # it is on another of Windows' drives
                path = os.path.relpath(path, folder)
            return Path(path).as_posix()

        return tomli_w.dumps(asdict(replace(self, options=_with_paths(self.options, relative))))

    def completed(self, given: Mapping[str, Any]) -> CompareOptions:
        """Its options, with those that are `given` beside the file, as `CompareOptions` holds them."""
        names = {_IDENTIFYING.get(name, name): name for name in given}
        for name in self.withheld:
            if name not in names:
                raise InputError(
                    f"The experiment file leaves out {flag_name(name)}, which may identify a patient or "
                    "was a Python object; give it again as it was."
                )
        moved = [name for name in _PATHS if name in self.options]
        others = [
            names[name] for name in names if name not in (*self.withheld, *moved, *_OF_THE_MACHINE)
        ]
        if others:
            raise InputError(
                f"{flag_name(others[0])} would change the experiment; edit a copy of its file instead."
            )
        keywords = dict(self.options)
        if self.methods:
            keywords["methods"] = {name: one.implementation for name, one in self.methods.items()}
            keywords["set"] = {
                f"{name}.{key}": value
                for name, one in self.methods.items()
                for key, value in one.settings.items()
            } | keywords.get("set", {})
        return replace(CompareOptions.from_keywords(**keywords), **given)

    def check_data(self, inputs: Inputs) -> None:
        """Refuse other patients than those of the experiment."""
        if self.data_sha256 and self.data_sha256 != _data_digest(inputs):
            raise InputError(
                f"The data differ from the experiment's: {inputs.source} now gives other rows, ids or "
                "sites. Give the same table, or delete data_sha256 and [models] in a copy of the file."
            )

    def differences(self, entries: Entries) -> list[str] | None:
        """The lines whose models are not the file's. None if it has no digests to check."""
        if not self.models:
            return None
        found = _models(entries)
        return [name for name in self.models | found if self.models.get(name) != found.get(name)]


def open_experiment(
    path: str | Path | None, options: CompareOptions, typed: Mapping[str, Any]
) -> tuple[CompareOptions, Experiment | None]:
    """The options to run, and any file's experiment. `typed` has the user's own flags or keywords."""
    if path is None:
        return options, None
    experiment = Experiment.read(Path(path))
    if options.out and (options.out / FILE_NAME).resolve() == Path(path).resolve():
        raise InputError("--out would replace the experiment's own results; name another folder.")
    given = {name: value for name, value in options.given().items() if typed.get(name) is not None}
    return experiment.completed(given), experiment


def _data_digest(inputs: Inputs) -> str:
    """Hashed again: the cohort's own digest would let guessed requests be tried on the names in runs/."""
    assert inputs.as_read is not None
    return parts_digest([cohort_digest(inputs.as_read).encode()])


def _models(entries: Entries) -> dict[str, list[str]]:
    models = {}
    for entry in entries.entries:
        words = [entry.method, *(f"{key}={value}" for key, value in entry.point.items())]
        models[" ".join(words)] = [digest or "" for digest in entry.values("model_sha256")]
    return models


def _method_table(method: Method, tuned: Collection[str]) -> _MethodTable | None:
    """None for a method that only Python can give."""
    names = [item.name for item in fields(method) if item.init and item.name not in tuned]
    values = {name: getattr(method, name) for name in names}
    is_plain = all(isinstance(value, int | float | str | None) for value in values.values())
    if not (is_plain and _is_importable(type(method))):
        return None
    settings = {name: "none" if value is None else value for name, value in values.items()}
    return _MethodTable(method_name(method), settings)


def _is_importable(code: Any) -> bool:
    return is_in_a_file(code) and code.__module__ != "__main__"


def _plain(value: Any) -> Any:
    """An option's value as TOML holds it and its keyword takes it back, or else `TypeError`."""
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if _is_importable(value):
        return f"{value.__module__}:{value.__qualname__}"
    raise TypeError


def _with_paths(options: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """The options, with a function applied to each path among them."""
    changed = dict(options)
    for name in _PATHS:
        value = options.get(name)
        if isinstance(value, list):
            changed[name] = [change(str(path)) for path in value]
        elif value and not (name == "scenario" and value in BUILT_IN):
            changed[name] = change(str(value))
    return changed
