"""Finished runs on disk, each under a digest of all that decides its figures."""

import hashlib
import json
import sys
from collections.abc import Iterable
from dataclasses import asdict
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.learning.method import Method
from pateraser_fl.settings_file import settings_to_dict
from pateraser_fl.storage.files import staged
from simulations.comparison.outcome import Outcome
from simulations.comparison.plan import Plan, Run

_OUR_PACKAGES = ("pateraser_fl", "simulations")


class FinishedRuns:
    """A folder of outcomes. One is found again only for the same rows, settings, requests and source code."""

    def __init__(self, folder: Path, cohort: Cohort, plan: Plan, runs: Iterable[Run]) -> None:
        self._folder = folder
        common: list[Any] = [_cohort_digest(cohort), _product_digest(), np.__version__]
        common += [list(plan.listed), plan.max_queries, plan.audit]
        code = cache(_method_digest)
        self._names = {run: _run_name(run, [*common, code(type(run.settings.method))]) for run in runs}

    def load(self, run: Run) -> Outcome | None:
        """The saved outcome; None if there is none, or if its file is damaged."""
        try:
            saved = json.loads((self._folder / self._names[run]).read_text(encoding="utf-8"))
            return Outcome(dict(saved["measures"]), list(saved["notes"]))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def save(self, run: Run, outcome: Outcome) -> None:
        """Keep an outcome, unless it is a failure: that run is tried again next time."""
        if outcome.error is None:
            with staged(self._folder) as scratch:
                (scratch / self._names[run]).write_text(json.dumps(asdict(outcome)), encoding="utf-8")


def _run_name(run: Run, common: list[Any]) -> str:
    settings = run.settings
    own: list[Any] = [settings_to_dict(settings), settings.method.version, settings.simulated]
    own += [run.split, run.erased, run.batch]
    if (scenario := run.scenario) is not None:
        own += [scenario.days, asdict(scenario.policy), list(map(asdict, scenario.events))]
    return f"{_digest([json.dumps([common, own], sort_keys=True, default=repr).encode()])[:24]}.json"


def _cohort_digest(cohort: Cohort) -> str:
    texts = json.dumps([cohort.ids.tolist(), cohort.sites.tolist()]).encode()
    return _digest([cohort.features.tobytes(), cohort.labels.tobytes(), texts])


@cache
def _product_digest() -> str:
    folders = (Path(str(sys.modules[name].__file__)).parent for name in _OUR_PACKAGES)
    return _digest(path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py")))


def _method_digest(kind: type[Method]) -> str:
    """The source of a researcher's method: its package, or the imported modules that lie beside its own."""
    files: set[Path] = set()
    for top in {base.__module__.partition(".")[0] for base in kind.__mro__ if issubclass(base, Method)}:
        module = sys.modules.get(top)
        if top in _OUR_PACKAGES or module is None:
            continue
        for folder in getattr(module, "__path__", ()):
            files.update(Path(folder).rglob("*.py"))
        if not hasattr(module, "__path__") and (own := getattr(module, "__file__", None)):
            files.update(_imported_from(Path(own).parent))
    return _digest(path.read_bytes() for path in sorted(files) if path.is_file())


def _imported_from(folder: Path) -> list[Path]:
    modules = [(name, one) for name, one in list(sys.modules.items()) if isinstance(one, ModuleType)]
    paths = {name: vars(module).get("__file__") for name, module in modules}
    return [
        Path(path)
        for name, path in paths.items()
        if isinstance(path, str)
        and (top := name.partition(".")[0]) not in _OUR_PACKAGES
        and (Path(path).parent == folder or Path(path).is_relative_to(folder / top))
    ]


def _digest(parts: Iterable[bytes]) -> str:
    whole = hashlib.sha256()
    for part in parts:
        whole.update(hashlib.sha256(part).digest())
    return whole.hexdigest()
