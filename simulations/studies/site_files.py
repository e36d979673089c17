"""`simulations.run` on Ray with a file for each site: the same trial, while the rows stay in Ray actors."""

from dataclasses import replace

import numpy as np

from pateraser_fl import RayFederation, Reading, Settings
from pateraser_fl.cli.options import flag_name
from pateraser_fl.cli.shell import progress, warn
from pateraser_fl.data.cohort import RowCounts
from pateraser_fl.federation.runtimes.site_host import NeedsOneTableError
from pateraser_fl.findings import raise_stops
from pateraser_fl.learning.curves import column_curves
from pateraser_fl.methods.registry import method_name
from simulations.experiment.across_actors import ActorEvaluator, column_quantiles, random_requests
from simulations.experiment.loop import play
from simulations.experiment.request_list import RequestTimeline
from simulations.experiment.result import TrialResult
from simulations.options.commands import RunOptions
from simulations.options.inputs import Inputs, saved_simulation

_ON_ONE_TABLE = (
    *("dataset", "cohort", "subset", "sites", "split", "scenario"),
    *("erase_where", "withdraw", "plant", "measures", "predict", "leave_site_out"),
)
"""The options that make, change or measure the cohort as a whole."""


def run_site_files(options: RunOptions) -> tuple[Inputs, TrialResult]:
    """Play the run that the options ask for. The cohort of the inputs has the schema, but no row.

    Raises:
        NeedsOneTableError: before any training, if the run cannot be made this way.
    """
    settings = _settings(options)
    requests = options.listed_patients(settings.schema.id_column)
    with progress("Reading each site's file", 1):
        federation = RayFederation.from_files(options.files, settings, options.read_options())
    with federation:
        settings = federation.settings
        source = ", ".join(path.name for path in options.files)
        inputs = Inputs(
            _reading(federation), settings, settings, source, synthetic=False
        ).with_cautions()
        if requests:
            raise_stops(inputs.reading.row_number_stops())
        warn(inputs.reading.findings)
        if options.erase_random:
            requests += random_requests(
                federation.actors,
                settings,
                options.erase_random,
                requests,
            )
        timeline = RequestTimeline(
            inputs.cohort,
            settings,
            requests,
            options.batch or 1,
        )
        evaluator = ActorEvaluator(
            federation, timeline, inputs.cohort, options.max_queries, options.horizon
        )
        trial = play(evaluator, detailed=options.out is not None)
        if options.out and trial.model and column_curves(trial.model):
            values = federation.actors.in_a_worker(column_quantiles, inputs.reading.counts.rows)
            labels = np.zeros(len(values), np.int64)
            quantiles = replace(inputs.cohort, features=values, labels=labels)
            inputs = replace(inputs, quantiles=quantiles)
    return inputs, trial


def _settings(options: RunOptions) -> Settings:
    assert options.saved_schema is not None
    settings = options.choose_settings(options.with_ranges(options.saved_schema))
    for name in options.given():
        if name in _ON_ONE_TABLE:
            raise NeedsOneTableError(f"{flag_name(name)} needs them together")
    split, saved = saved_simulation(options.settings)
    if split or saved.subset:
        raise NeedsOneTableError("the settings deal them to simulated sites, or take a subset")
    method = settings.method
    if method.approximate or (method.keeps_choices and method.has_rounds):
        raise NeedsOneTableError(
            f"judging what method {method_name(method)} forgot needs them together"
        )
    return settings


def _reading(federation: RayFederation) -> Reading:
    """The sites' readings as one. A finding names its site, unless every site gave it."""
    by_site = {name: site.reading for name, site in sorted(federation.loaded.items())}
    parts = list(by_site.values())
    common = set.intersection(*(set(part.findings) for part in parts))
    findings = [
        finding if finding in common else replace(finding, text=f"{name}: {finding.text}")
        for name, part in by_site.items()
        for finding in part.findings
    ]
    return Reading(
        parts[0].cohort,
        sum(part.rows_read for part in parts),
        tuple(dict.fromkeys(findings)),
        {name: why for part in parts for name, why in part.left_out.items()},
        {path: form for part in parts for path, form in part.files.items()},
        RowCounts.total(part.counts for part in parts),
        tuple(dict.fromkeys(name for part in parts for name in part.possible_ids)),
    )
