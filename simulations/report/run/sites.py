"""A run's sites, and what each gains by joining."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from pateraser_fl.scoring import FEWEST_EVENTS
from simulations.experiment.measures import count_events
from simulations.experiment.result import SiteSummary, TrialResult
from simulations.experiment.site_results import METRICS, SiteResult, mean_aurocs, mean_gain
from simulations.report.document import Block, Bullets, Folded, Table
from simulations.report.formats import counted, percent, plus_minus

FEWEST_DESCRIBED = 5
"""A share or a condition that describes fewer patients is close to their rows, and is not shown."""
_MOST_ROWS = 20
_MOST_NAMES = 8
_MOST_CLASS_COLUMNS = 4
"""More would not fit a terminal."""
_SIZE_BANDS = (1, 25, 50, 100, 250, 1_000, 10_000, math.inf)
_METRIC_TITLES = [metric.title() for metric in METRICS]
_HOW_GAINS_ARE_MEASURED = (
    "Each site that has patients at the end searched them for its held-out ones, and returned only scores: "
    "with the federated metric, with one that it trained alone, with one trained on all rows in one place, "
    "and with Euclidean distance. Gain is federated less alone, and is unclear where its 95% interval "
    "includes zero. Of 20 sites that gain nothing, one is still expected to look clear. Events are the rows "
    f"of the rarest class; with under {FEWEST_EVENTS} there is no interval. n/a means no model, or no "
    "held-out patients of two classes. Means are weighted by held-out rows, over the sites that have all "
    "scores. site-scores.csv has each site by class."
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


def largest_first(trial: TrialResult) -> list[SiteSummary]:
    """The trial's sites by their number of patients."""
    return sorted(trial.sites, key=lambda site: -site.patients)


def site_blocks(trial: TrialResult) -> list[Block]:
    """Each site's size and case mix, its shards that add nothing, and the checks of the sites."""
    schema = trial.settings.schema
    labels = schema.events[:_MOST_CLASS_COLUMNS]
    rows = []
    for site in largest_first(trial):
        shares = [site.class_rows[label] / site.rows for label in labels] + [site.missing_share]
        cells = [f"{share:.0%}" if site.patients >= FEWEST_DESCRIBED else "–" for share in shares]
        rows.append((site.name, f"{site.patients:,}", *cells, f"{site.shards:,}"))
    prefix = f"{schema.label} =" if len(labels) == 1 else "Class"
    class_titles = [f"{prefix} {schema.classes[label]}" for label in labels]
    titles = ("Site", "Patients", *class_titles, "Missing", "Shards")
    blocks = shortened(Table(titles, rows), "site")

    method = trial.settings.method
    why = "for lack of pairs to learn from"
    if method.has_budget or method.is_masked:
        why = "since the noisy counts show too few patients of a class"
    blocks.append(_thin_shards(trial, "silent_shards", "Too few patients to send an update"))
    blocks.append(_thin_shards(trial, "voteless_shards", f"No vote, {why}"))
    checks = trial.checks.sites
    if len(trial.sites) > 1:
        blocks.append(checks.summary)
    if checks.flags:
        blocks.append(Folded("All flags", [Bullets(checks.warnings)]))
    return blocks


def _thin_shards(trial: TrialResult, count: str, meaning: str) -> str:
    names = [site.name for site in trial.sites if getattr(site, count)]
    shards = sum(getattr(site, count) for site in trial.sites)
    where = ", ".join(names) if len(names) <= _MOST_NAMES else counted(len(names), "site")
    return f"{meaning}: {counted(shards, 'shard')}, at {where}." if names else ""


def _events(class_rows: Sequence[int], trial: TrialResult) -> int:
    if len(class_rows) == 2:
        return class_rows[trial.settings.schema.events[0]]
    return count_events(class_rows)


def gain_blocks(trial: TrialResult) -> list[Block]:
    """Each site's AUROC under the four metrics; for many sites, the means by size."""
    patients = {site.name: site.patients for site in trial.sites}
    results = sorted(trial.checks.site_results, key=lambda site: -patients[site.name])
    if not results:
        return []
    rows = [
        (
            site.name,
            trial.joining_verdict(site),
            plus_minus(site.gain, signed=True, digits=1),
            *(percent(scores.auroc if scores else None) for scores in site.scores.values()),
            f"{site.queries:,}",
            f"{_events(site.class_queries, trial):,}",
        )
        for site in results
    ]
    titles = ("Site", "Joining", "Gain", *_METRIC_TITLES, "Rows", "Events")
    each_site = Table(
        titles,
        rows,
        "AUROC (%) within each site, on its held-out rows",
        text_columns=2,
    )
    blocks: list[Block] = [each_site]
    if len(results) > _MOST_ROWS:
        blocks = [_size_table(results, patients), Folded("Each site's AUROC", blocks)]
    return [*blocks, Folded("How this was measured", [_HOW_GAINS_ARE_MEASURED])]


def _size_table(results: list[SiteResult], patients: dict[str, int]) -> Table:
    rows = []
    for low, high in pairwise(_SIZE_BANDS):
        band = [site for site in results if low <= patients[site.name] < high]
        if band:
            means, compared = mean_aurocs(band)
            rows.append(
                (
                    f"{low:,} or more" if high == math.inf else f"{low:,} to {high - 1:,}",
                    plus_minus(mean_gain(band), signed=True, digits=1),
                    *(percent(means.get(metric)) for metric in METRICS),
                    f"{compared:,} of {len(band):,}",
                ),
            )
    titles = ("Patients at the site", "Gain", *_METRIC_TITLES, "Sites")
    return Table(titles, rows[::-1], "Mean AUROC (%) within the sites")
