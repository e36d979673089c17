"""The cohort, the settings and the random erasure requests that a command's options choose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from pateraser_fl import Cohort, InputError, Method, Reading, Settings
from pateraser_fl.data.images import under_schema
from pateraser_fl.federation.patients import Patient, PatientRef
from pateraser_fl.findings import remark
from pateraser_fl.learning.determinism import draw, patient_keys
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
        subset: the number of patients that were taken from the source; None for all.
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
    subset: int | None = None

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
        simulation: dict[str, Any] = {"cohort": self.recipe, "subset": self.subset}
        if self.split:
            simulation |= {"sites": self.split.sites, "split": str(self.split)}
        # Without planted columns.
        own = replace(settings or self.settings, schema=self.settings.schema)
        return settings_toml(own, {key: value for key, value in simulation.items() if value})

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
    saved_split, saved = saved_simulation(options.settings)
    split = _split(options, saved_split)
    if options.data is not None and options.dataset:
        raise InputError("--data and --dataset both name the patients; give one of them.")
    dataset = options.dataset or GENERATED if options.data is None else None
    if options.cohort and dataset != GENERATED:
        raise InputError(
            "--cohort configures the generated hospitals; leave it out, or the other data."
        )
    recipe = {**(recipe or {}), **saved.cohort, **options.cohort} if dataset == GENERATED else {}
    reading = _read(options, dataset, recipe)
    subset = options.subset or saved.subset
    if subset:
        reading = _subset(reading, subset)

    settings = options.choose_settings(reading.cohort.schema)
    if settings.lacks_scale:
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
    source = (
        dataset or ", ".join(path.name for path in options.files) or type(options.data).__name__
    )
    return Inputs(
        reading,
        settings.with_sites(reading.cohort),
        settings,
        source,
        dataset in SYNTHETIC,
        split,
        recipe,
        as_read,
        subset=subset,
    )


@dataclass(frozen=True)
class _Simulation:
    """The `[simulation]` table of a settings file."""

    sites: int | None = None
    split: str | None = None
    subset: Annotated[int, Ge(1)] | None = None
    cohort: dict[str, Any] = field(default_factory=dict)


def saved_simulation(path: Path | None) -> tuple[Split | None, _Simulation]:
    """The simulated sites that a settings file names, and its whole table."""
    table = read_toml(path).get("simulation", {}) if path else {}
    try:
        saved: _Simulation = validate(_Simulation, table, "simulation")
        if saved.sites is None and saved.split is None:
            return None, saved
        return Split.parse(saved.sites, saved.split or "iid"), saved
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


def _read(options: InputOptions, dataset: str | None, recipe: Mapping[str, Any]) -> Reading:
    saved = options.saved_schema
    cohort = cohort_from_recipe(recipe) if recipe else options.data
    if not (dataset or isinstance(cohort, Cohort)):
        return options.read(saved, shared_ids=options.ids_are_shared)
    if options.file_flags:
        raise InputError(f"{options.file_flags[0]} describes a file; name the file with --data.")
    if isinstance(cohort, Cohort):
        reading = Reading(under_schema(cohort, saved) if saved else cohort, len(cohort))
    else:
        reading = load_dataset(str(dataset), options.data_dir, saved)
    schema = options.with_ranges(reading.cohort.schema)
    return replace(reading, cohort=replace(reading.cohort, schema=schema))


def _subset(reading: Reading, count: int) -> Reading:
    """The rows of that many ids: the same with every seed, and among those of any larger number."""
    chances = draw(patient_keys(reading.cohort.ids, 0), "subset")
    cohort = reading.cohort.take(chances <= np.unique(chances)[:count][-1])
    return replace(reading, cohort=cohort, rows_read=len(cohort))


def random_patients(
    cohort: Cohort, settings: Settings, count: int, besides: Sequence[PatientRef] = ()
) -> list[PatientRef]:
    """`count` training patients, chosen by hash: the same for every method, and none of those `besides`."""
    if not count:
        return []
    keys, first = np.unique(settings.row_keys(cohort), return_index=True)
    training = np.flatnonzero(settings.trains_on(keys))
    order = np.argsort(draw(keys[training], "erase"))
    taken = set(map(str, besides))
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
