"""The cohort, the settings and the random erasure requests that a command's options choose."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pateraser_fl import Cohort, InputError, Method, Reading, Settings
from pateraser_fl.federation.patients import Patient, PatientRef
from pateraser_fl.findings import remark
from pateraser_fl.learning.determinism import draw
from pateraser_fl.settings_file import read_toml, settings_toml
from pateraser_fl.validation import validate
from simulations.cohorts.datasets import GENERATED, SYNTHETIC, load_dataset
from simulations.cohorts.recipe import cohort_from_recipe
from simulations.cohorts.splits import Split
from simulations.options.shared import InputOptions


@dataclass(frozen=True, eq=False)
class Inputs:
    """What a command works on.

    Attributes:
        requested: the settings without what the sites' sizes decided, so that each method or split can
            choose it.
        source: the data set's name, or the files' names.
        synthetic: whether the patients are generated.
        split: how the sites were simulated; None if they are the data's own.
        recipe: the keys that configure the generated cohort.
        as_read: the cohort at its own sites, which gave the schema; None where Ray actors hold the rows.
        quantiles: where Ray actors hold the rows, evenly spaced quantiles of each column, for the plots.
    """

    reading: Reading
    settings: Settings
    requested: Settings
    source: str
    synthetic: bool
    split: Split | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)
    as_read: Cohort | None = None
    quantiles: Cohort | None = None

    @property
    def cohort(self) -> Cohort:
        """The rows, at their simulated sites if there are any."""
        return self.reading.cohort

    def with_cautions(self, *methods: Method) -> "Inputs":
        """With the cautions of those methods, or of the settings' own, among the warnings about the data."""
        cautions: list[str] = []
        for method in methods or [self.settings.method]:
            cautions += method.cautions(self.settings.schema)
        return self.with_warnings(*cautions)

    def with_warnings(self, *more: str) -> "Inputs":
        """With those among the warnings about the data, each once."""
        findings = tuple(dict.fromkeys([*self.reading.findings, *map(remark, more)]))
        return replace(self, reading=replace(self.reading, findings=findings))

    def settings_text(self, settings: Settings | None = None) -> str:
        """The settings file that `--settings` takes back, simulated sites and generated cohort included."""
        simulation: dict[str, Any] = {}
        if self.split is not None:
            simulation = {"sites": self.split.sites, "split": str(self.split)}
        if self.recipe:
            simulation["cohort"] = self.recipe
        # Without planted columns.
        own = replace(settings or self.settings, schema=self.settings.schema)
        return settings_toml(own, simulation)

    def described(self) -> list[tuple[str, str]]:
        """Where the patients and the sites come from, as names and values for a report."""
        rows = [("Patients", f"{self.source} (synthetic)" if self.synthetic else self.source)]
        if self.recipe:
            keys = [f"{key}={value}" for key, value in self.recipe.items()]
            rows.append(("Generated with", ", ".join(keys)))
        if self.split is not None:
            rows.append(("Simulated sites", f"{self.split.sites:,}, split {self.split}"))
        return rows


def load_inputs(options: InputOptions, recipe: Mapping[str, Any] | None = None) -> Inputs:
    """Read the data once, and resolve the settings for it. `options.cohort` outranks the `recipe`."""
    own_data = options.data is not None
    saved_split, saved_recipe = saved_simulation(options.settings)
    split = _split(options, saved_split)
    if own_data and options.dataset:
        raise InputError("--data and --dataset both name the patients; give one of them.")
    dataset = None if own_data else options.dataset or GENERATED
    if options.cohort and dataset != GENERATED:
        raise InputError(
            "--cohort configures the generated hospitals; leave it out, or the other data."
        )
    recipe = {**(recipe or {}), **saved_recipe, **options.cohort} if dataset == GENERATED else {}
    if dataset is None:
        reading = options.read(options.saved_schema, shared_ids=options.ids_are_shared)
    else:
        reading = _read_dataset(options, dataset, recipe)

    settings = options.choose_settings(reading.cohort.schema)
    if settings.method.uses_scale and not settings.schema.scale.is_complete:
        # From the table's own sites, so that neither the seed nor a split can move it.
        settings = replace(
            settings, schema=settings.schema.with_scale(reading.cohort.observed_scale())
        )
    if recipe.get("shared_patients"):
        settings = replace(settings, shared_ids=True)
    as_read = reading.cohort
    if split is not None:
        _check_one_table(as_read, settings)
        reading = replace(reading, cohort=split.apply(as_read, settings.seed))
        settings = replace(
            settings,
            shared_ids=True,
            shards=settings.shards if split == saved_split else {},
        )
    source = dataset or ", ".join(path.name for path in options.files) or "DataFrame"
    return Inputs(
        reading,
        settings.with_sites(reading.cohort),
        settings,
        source,
        dataset in SYNTHETIC,
        split,
        recipe,
        as_read,
    )


@dataclass(frozen=True)
class _Simulation:
    """The `[simulation]` table of a settings file."""

    sites: int | None = None
    split: str | None = None
    cohort: dict[str, Any] = field(default_factory=dict)


def saved_simulation(path: Path | None) -> tuple[Split | None, dict[str, Any]]:
    """The simulated sites and the generated cohort that a settings file names."""
    if path is None:
        return None, {}
    try:
        table: _Simulation = validate(
            _Simulation, read_toml(path).get("simulation", {}), "simulation"
        )
        if table.sites is None and table.split is None:
            return None, table.cohort
        return Split.parse(table.sites, table.split or "iid"), table.cohort
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _split(options: InputOptions, saved: Split | None) -> Split | None:
    if options.sites is None and options.split is None:
        return saved
    if options.site is not None:
        raise InputError(
            "--site takes the sites from a column and --sites simulates them; give one of them."
        )
    sites = options.sites
    rule = options.split or str(saved or "iid")
    if sites is None and saved is not None and not rule.startswith("sizes"):
        sites = saved.sites
    return Split.parse(sites, rule)


def _check_one_table(cohort: Cohort, settings: Settings) -> None:
    """Simulated sites share ids, which would merge two hospitals' different patients of one id."""
    if settings.shared_ids or len(set(cohort.sites)) == 1:
        return
    patients = set(zip(cohort.sites, cohort.ids, strict=True))
    if len(patients) > len(set(cohort.ids)):
        raise InputError(
            "--sites deals out one table, but an id occurs at two of this input's sites; give one file, "
            "or add --shared-ids if an id is the same patient everywhere."
        )


def _read_dataset(options: InputOptions, name: str, recipe: Mapping[str, Any]) -> Reading:
    if options.file_flags:
        raise InputError(f"{options.file_flags[0]} describes a file; name the file with --data.")
    saved = options.saved_schema
    if recipe:
        cohort = cohort_from_recipe(recipe)
        reading = Reading(cohort, len(cohort))
    else:
        reading = load_dataset(name, options.data_dir, saved)
    own = reading.cohort.schema
    if saved is not None and (saved.feature_names, saved.classes) != (
        own.feature_names,
        own.classes,
    ):
        raise InputError(
            f"The saved settings are not for data set {name}; add their --data or --dataset."
        )
    cohort = replace(reading.cohort, schema=options.with_ranges(saved or own))
    return replace(reading, cohort=cohort)


def random_patients(
    cohort: Cohort,
    settings: Settings,
    count: int,
    besides: list[PatientRef] | None = None,
) -> list[PatientRef]:
    """`count` training patients, chosen by hash: the same for every method, and none of those `besides`."""
    if not count:
        return []
    keys, first = np.unique(settings.row_keys(cohort), return_index=True)
    training = np.flatnonzero(settings.trains_on(keys))
    order = np.argsort(draw(keys[training], "erase"))
    taken = set(map(str, besides or ()))
    chosen: list[PatientRef] = []
    for at in first[training[order]]:
        patient = Patient(cohort.sites[at], cohort.ids[at])
        if patient.id not in taken and str(patient) not in taken:
            chosen.append(patient)
        if len(chosen) == count:
            return chosen
    raise InputError(
        f"There are only {len(chosen):,} training patients to erase, not {count:,}; ask for fewer."
    )
