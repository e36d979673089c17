"""The groups of options that several simulation commands have."""

import inspect
import os
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pateraser_fl import InputError, Schema, Settings
from pateraser_fl.cli.data_flags import DataOptions
from pateraser_fl.cli.options import (
    Options,
    dict_option,
    flag_name,
    key_value,
    list_option,
    option,
    options_class,
    pair,
    switch,
)
from pateraser_fl.cli.settings_flags import SettingsOptions
from pateraser_fl.cli.shell import at_least, comma_list
from pateraser_fl.data.ids import read_ids
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.federation.runtimes.ray_runtime import require_ray
from pateraser_fl.methods.registry import import_own
from simulations.cohorts.datasets import DATA_VARIABLE, DATASETS, GENERATED
from simulations.cohorts.recipe import COHORT_KEYS

DEFAULT_TEST_SHARE = 0.2
"""The paper's split: four fifths of the patients train."""

_ERASURES = ("erase", "erase_file", "erase_random", "erase_where", "withdraw")
_EVENT_INSTEAD = dict.fromkeys(_ERASURES, "erase") | {"withdraw": "withdraw", "plant": "bad-data"}
_NAMED_DATA = "simulation"
_input = partial(option, group=_NAMED_DATA)
_erasure = partial(option, group="erasure")


def _toml_value(text: str) -> Any:
    """What a TOML file would hold in the place of a flag's text: a number if it is one, and `A,B` a list."""
    if "," in text:
        return [_toml_value(part.strip()) for part in text.split(",")]
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _plain(value: Any) -> Any:
    """A Python or NumPy value as a settings file can hold it."""
    if np.iterable(value) and not np.isscalar(value):
        return list(map(_plain, value))
    return np.array(value).item()


def optionally_named(given: Any) -> tuple[str, Any]:
    """The name and the thing, from `NAME=THING`, an item of a dict, or the thing alone with no name."""
    if isinstance(given, str) and "=" in given:
        return key_value(given)[0]
    return pair(given) if isinstance(given, tuple) else ("", given)


def _named_measure(given: Any) -> tuple[str, Callable[..., Any]]:
    """A researcher's function, given as itself or as `module:function`, with its key in the results."""
    name, function = optionally_named(given)
    if isinstance(function, str):
        function = import_own(function, "measure")
    name = name or getattr(function, "__name__", "").strip("<>") or "measure"
    try:
        signature = inspect.signature(function)
        rows = {"forget", "retain", "test"}.intersection(list(signature.parameters)[3:])
        signature.bind(None, None, None, **dict.fromkeys(rows))
    except (TypeError, ValueError):
        raise InputError(
            f"Measure {name} must be a function of (original, unlearned, retrained), and may also take "
            "forget, retain and test."
        ) from None
    return name, function


def _signal(text: str) -> str:
    if text != "canary" and text.partition(":")[0] != "backdoor":
        raise ArgumentTypeError(f"must be one of backdoor, canary or backdoor:CLASS, got {text!r}")
    return text


def without_repeats(problem: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The pairs as a dict. If a key repeats, `problem` is the error."""
    if len(dict(pairs)) < len(pairs):
        raise InputError(problem)
    return dict(pairs)


_table_option = partial(
    dict_option,
    parse=lambda text: [(key, _toml_value(value)) for key, value in key_value(text)],
    gather=lambda pairs: {key.replace("-", "_"): _plain(value) for key, value in pairs},
)


@options_class
class JsonOptions(Options):
    """Whether a command prints for a program or for a person."""

    json: bool = switch("print one JSON object, and nothing else", group="output")


@options_class
class OutputOptions(JsonOptions):
    """Where the results go. A folder that could not be written is refused before any work."""

    out: Path | None = option("write the results to this folder", "DIR", Path, group="output")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.out is None:
            return
        existing = next(path for path in (self.out, *self.out.absolute().parents) if path.exists())
        if not existing.is_dir():
            raise InputError(f"--out needs a folder, but {existing} is a file; name another.")
        if not os.access(existing, os.W_OK | os.X_OK):
            raise InputError(f"--out cannot write in {existing}; name another folder.")


@dataclass(frozen=True)
class Workers:
    """How many processes run tasks side by side, and whether they are Ray's."""

    count: int = 1
    on_ray: bool = False


SERIAL = Workers()


@options_class
class JobsOptions(Options):
    """How many trials run at once, and where."""

    jobs: int = option(
        "trials at once; results stay the same, times do not (1)",
        "N",
        at_least(1),
        1,
        group="jobs",
    )
    jobs_on: str = option(
        "where they run; Ray is local or at $RAY_ADDRESS (joblib)",
        default="joblib",
        choices=("joblib", "ray"),
        group="jobs",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.jobs_on == "ray":
            require_ray()

    @property
    def workers(self) -> Workers:
        """What the two flags ask for."""
        return Workers(self.jobs, self.jobs_on == "ray")


@options_class
class DataDirOptions(Options):
    """Where the public tables are."""

    data_dir: Path | None = _input(
        f"the folder of the public data sets (${DATA_VARIABLE})", "DIR", Path
    )


@options_class
class InputOptions(DataDirOptions, SettingsOptions, DataOptions):
    """The patients, their sites and the settings: what `load_inputs` takes."""

    dataset: str | None = _input(f"{', '.join(DATASETS)} ({GENERATED})", "NAME", table="data")
    cohort: Mapping[str, Any] = _table_option(
        f"of the generated hospitals: {', '.join(COHORT_KEYS)}", group=_NAMED_DATA
    )
    subset: int | None = _input(
        "use only N patients, chosen by a hash of their ids", "N", at_least(1), table="data"
    )
    sites: int | None = _input(
        "deal the patients to N simulated sites", "N", at_least(1), table="data"
    )
    split: str | None = _input(
        "how: iid (the default), dirichlet:ALPHA, classes:K or sizes:A,B,C", "RULE", table="data"
    )
    test_share: float | None = _input(
        f"the share of patients held out ({DEFAULT_TEST_SHARE}); 0 skips the scores",
        "F",
        float,
        table="settings",
    )
    max_queries: int | None = _input(
        "score only N held-out rows (all; 5,000 in an audit)",
        "N",
        at_least(1),
        table="settings",
    )

    def choose_settings(self, schema: Schema) -> Settings:
        usual = DEFAULT_TEST_SHARE if self.saved is None else self.saved.test_share
        share = usual if self.test_share is None else self.test_share
        return replace(super().choose_settings(schema), simulated=True, test_share=share)


@options_class
class ErasureOptions(InputOptions):
    """What is forgotten: patients, sites, or what a scenario says; and what is measured of it."""

    erase: tuple[str, ...] = list_option(
        "one request for each, in order; SITE:ID where a bare id is ambiguous",
        "ID,ID",
        group="erasure",
    )
    erase_file: Path | None = _erasure("the same from a file, one id a line", "FILE", Path)
    erase_random: int | None = _erasure(
        "erase N training patients, the same for every method", "N", at_least(0)
    )
    batch: int | None = _erasure("requests a round, filed under one ticket (1)", "N", at_least(1))
    erase_where: tuple[str, ...] = list_option(
        "then erase, in one round, the training patients who meet a condition such as 'age > 80'; "
        "join several by 'and'; reports do not show it",
        "CONDITION",
        lambda text: text.split(" and "),
        group="erasure",
    )
    withdraw: tuple[str, ...] = list_option(
        "then withdraw that site; repeat it for more",
        "SITE",
        lambda text: [text],
        group="erasure",
    )
    plant: str | None = _erasure(
        "put a signal in the rows that will be forgotten, and measure what is left: canary, backdoor "
        "(for the rarest class) or backdoor:CLASS",
        "SIGNAL",
        _signal,
    )
    measures: Mapping[str, Callable[..., Any]] = list_option(
        "your own functions of the original, unlearned and retrained model",
        "[NAME=]MODULE:FUNCTION",
        lambda text: [_named_measure(item) for item in comma_list(text)],
        {},
        item=_named_measure,
        gather=partial(without_repeats, "Two measures have one name; name each as NAME=FUNCTION."),
        may_be_empty=True,
        aliases=["--measure"],
        group="erasure",
    )
    horizon: float | None = _erasure("with a time: score the risks up to then", "TIME", float)
    scenario: str | None = option(
        "play a timeline instead: a TOML file, or year-of-requests, site-withdraws, outage, bad-data, "
        "selective-withdrawal",
        "FILE_OR_NAME",
        group="erasure",
    )
    policy: Mapping[str, Any] = _table_option(
        "change the scenario's policy (batch, batch_days, unreachable, deadline_days)",
        group="erasure",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scenario is None:
            if self.policy:
                raise InputError("--policy changes a scenario's policy; name one with --scenario.")
            return
        for name in self.given():
            if name in _EVENT_INSTEAD:
                raise InputError(
                    f"{flag_name(name)} cannot be used with --scenario; "
                    f'add an event of kind "{_EVENT_INSTEAD[name]}" to the scenario.'
                )

    @property
    def asks_for_erasure(self) -> bool:
        """Whether a flag names patients or a site to forget."""
        return not self.given().keys().isdisjoint(_ERASURES)

    def listed_patients(self, id_column: str | None = None) -> list[PatientRef]:
        """The patients that are named. A file's first line is passed over if it names the id column."""
        patients: list[PatientRef] = list(self.erase)
        if self.erase_file:
            patients += read_ids(self.erase_file, id_column or self.id, self.encoding)
        return patients
