"""A run's sites, and what each gains by joining."""

import math
from dataclasses import replace
from itertools import pairwise

from pateraser_fl.data.spelling import listed
from simulations.experiment.held_out import FEWEST_DESCRIBED
from simulations.experiment.result import TrialResult
from simulations.experiment.site_results import mean_gain
from simulations.report.document import Block, Bullets, Folded, Table
from simulations.report.formats import counted, percent, plus_minus

_MOST_ROWS = 20
_MOST_CLASS_COLUMNS = 4
"""More would not fit a terminal."""
_SIZE_BANDS = (math.inf, 10_000, 1_000, 250, 100, 50, 25, 1)
_HOW_GAINS_ARE_MEASURED = (
    "Federated risks come from the federation's metric and all sites' voters, and a site alone has its own "
    "of both. The sites' 95% intervals hold for all of them at once, and need 5 events. A site that cannot "
    "train alone, or has no held-out event, is not listed."
)


def shortened(table: Table, noun: str) -> list[Block]:
    """The first rows of a long table, with the whole of it folded. Each row is a `noun`."""
    if len(table.rows) <= _MOST_ROWS:
        return [table]
    return [
        replace(table, rows=table.rows[:_MOST_ROWS]),
        f"{counted(len(table.rows) - _MOST_ROWS, f'further {noun}')}: see the page or the JSON.",
        Folded(f"All {counted(len(table.rows), noun)}", [table]),
    ]


def site_blocks(trial: TrialResult) -> list[Block]:
    """Each site's size and case mix, its shards that add nothing, and the checks of the sites."""
    schema = trial.settings.schema
    labels = schema.events[:_MOST_CLASS_COLUMNS]
    rows = []
    for site in trial.largest_first:
        shares = [site.class_patients[label] / site.patients for label in labels]
        shares.append(site.missing_share)
        cells = [f"{share:.0%}" if site.patients >= FEWEST_DESCRIBED else "–" for share in shares]
        rows.append((site.name, f"{site.patients:,}", *cells, f"{site.shards:,}"))
    outcomes = [f"{schema.label} = {schema.classes[label]}" for label in labels]
    titles = ("Site", "Patients", *outcomes, "Missing cells", "Shards")
    blocks = shortened(Table(titles, rows), "site")

    for count, meaning in (
        ("silent_shards", "Too few patients to send an update"),
        ("voteless_shards", "No vote, since they count too few patients of a class"),
    ):
        thin = {site.name: getattr(site, count) for site in trial.sites if getattr(site, count)}
        if thin:
            shards = counted(sum(thin.values()), "shard")
            blocks.append(f"{meaning}: {shards}, at {listed(list(thin))}.")
    checks = trial.checks.sites
    if len(trial.sites) > 1:
        blocks.append(checks.summary)
    if checks.flags:
        blocks.append(Bullets(checks.warnings))
    return blocks


def gain_blocks(trial: TrialResult) -> list[Block]:
    """Each site's gain; for many sites, first the means by size."""
    gains = trial.site_gains
    scored = [(site, gains[site.name]) for site in trial.largest_first if site.name in gains]
    rows = [
        (
            site.name,
            trial.joining_verdict(gain),
            plus_minus(gain.interval(len(gains)), signed=True, digits=1),
            percent(gain.federated),
            percent(gain.alone),
            f"{gain.rows:,}",
            f"{gain.events:,}",
        )
        for site, gain in scored
    ]
    each_site = Table(
        ("Site", "Joining", "Gain", "Federated", "Alone", "Rows", "Events"),
        rows,
        f"The {trial.score_name} (%) of the risks of each site's held-out rows",
        text_columns=2,
        note=_HOW_GAINS_ARE_MEASURED,
    )
    if len(rows) <= _MOST_ROWS:
        return [each_site] if rows else []
    bands = []
    for high, low in pairwise(_SIZE_BANDS):
        band = [gain for site, gain in scored if low <= site.patients < high]
        if band:
            sizes = f"{low:,} or more" if high == math.inf else f"{low:,} to {high - 1:,}"
            mean = plus_minus(mean_gain(band), signed=True, digits=1)
            bands.append((sizes, f"{len(band):,}", mean))
    by_size = Table(("Patients at the site", "Sites", "Mean gain (points)"), bands)
    return [by_size, Folded("Each site", [each_site])]
