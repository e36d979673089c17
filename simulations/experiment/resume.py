"""Finished trials on disk, each under a digest of all that decides its figures."""

import json
import sys
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from pateraser_fl.methods.registry import method_options
from pateraser_fl.storage.files import staged
from simulations.experiment.records import Record
from simulations.experiment.shared_work import cohort_digest, parts_digest
from simulations.experiment.trial import Trial

_OUR_PACKAGES = ("pateraser_fl", "simulations")
_SAVED = ("measures", "notes", "curves", "own", "by_request")


class FinishedTrials:
    """A folder of records. One is found again only for the same rows, settings, requests and source code.

    Args:
        folder: where they are kept, a JSON file each.
        trials: those that are wanted.

    Attributes:
        found: the records that the folder held of those trials.
    """

    def __init__(self, folder: Path, trials: Sequence[Trial]) -> None:
        rows = cache(cohort_digest)
        code = cache(_source_digest)
        self._paths = {
            trial: folder / _file_name(trial, rows(trial.cohort), code(_modules(trial)))
            for trial in filter(_is_traceable, trials)
        }
        self.found: dict[Trial, Record] = {}
        for trial, path in self._paths.items():
            # A damaged one is run again.
            with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                saved = json.loads(path.read_text(encoding="utf-8"))
                self.found[trial] = Record(trial.labels, **{key: saved[key] for key in _SAVED})

    def save(self, trial: Trial, record: Record) -> None:
        """Keep a record, unless it is a failure: that trial is tried again next time."""
        path = self._paths.get(trial)
        if path and record.error is None:
            with staged(path.parent) as scratch:
                text = json.dumps({key: getattr(record, key) for key in _SAVED})
                (scratch / path.name).write_text(text, encoding="utf-8")


def _is_traceable(trial: Trial) -> bool:
    """Whether files and settings decide all that it does. A class of a notebook or a function can change."""
    method = trial.settings.method
    values = method_options(method).values()
    is_plain = all(isinstance(value, Hashable) and not callable(value) for value in values)
    has_files = all(hasattr(sys.modules[name], "__file__") for name in _modules(trial))
    code = [type(method), *trial.own_measures.values()]
    return is_plain and has_files and all(map(is_in_a_file, code))


def is_in_a_file(code: Any) -> bool:
    """Whether it is a class or a function that is defined at the top of a file."""
    return (
        isinstance(code, type | FunctionType)
        and "<" not in code.__qualname__
        and hasattr(sys.modules.get(code.__module__), "__file__")
    )


def _modules(trial: Trial) -> frozenset[str]:
    """Those that define the method and the measures, and any that a setting names as `module:name`."""
    method = trial.settings.method
    defined = [one.__module__ for one in (*type(method).__mro__, *trial.own_measures.values())]
    values = method_options(method).values()
    named = [value.split(":")[0] for value in values if isinstance(value, str) and ":" in value]
    return frozenset(defined + named).intersection(sys.modules) - sys.stdlib_module_names


def _file_name(trial: Trial, *digests: str) -> str:
    method = trial.settings.method
    described = asdict(replace(trial, labels={}, cohort=None))  # type: ignore[arg-type]
    parts = [*digests, _product_digest(), np.__version__, type(method), method.version, described]
    text = json.dumps(parts, sort_keys=True, default=_stable_text)
    return f"{parts_digest([text.encode()])[:24]}.json"


def _stable_text(value: Any) -> str:
    """A function's `repr` has its address."""
    return f"{value.__module__}:{value.__qualname__}" if is_in_a_file(value) else repr(value)


@cache
def _product_digest() -> str:
    folders = (Path(str(sys.modules[name].__file__)).parent for name in _OUR_PACKAGES)
    return parts_digest(
        path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))
    )


def _source_digest(modules: frozenset[str]) -> str:
    """A researcher's source: each module's package, or the imported modules that lie beside it."""
    files: set[Path] = set()
    for top in {name.partition(".")[0] for name in modules}.difference(_OUR_PACKAGES):
        module = sys.modules.get(top)
        if module and hasattr(module, "__path__"):
            files.update(file for folder in module.__path__ for file in Path(folder).rglob("*.py"))
        elif module and hasattr(module, "__file__"):
            files.update(_imported_from(Path(str(module.__file__)).parent))
    return parts_digest(path.read_bytes() for path in sorted(files) if path.is_file())


def _imported_from(folder: Path) -> Iterator[Path]:
    for name, module in list(sys.modules.items()):
        top = name.partition(".")[0]
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if isinstance(file, str) and top not in _OUR_PACKAGES:
            path = Path(file)
            if path.parent == folder or path.is_relative_to(folder / top):
                yield path
