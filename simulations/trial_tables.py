"""A trial's tables, for the terminal and the report."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from pateraser_fl.methods import method_name
from pateraser_fl.scoring import Scores
from simulations.comparison.formats import SCORE_TITLES, UNDEFINED, counted, percent
from simulations.comparison.tables import TextTable
from simulations.findings import auroc_gain, points
from simulations.site_results import METRIC_TITLES, SiteResult, site_means
from simulations.trial import SiteSummary, Trial

MOST_NAMED_SITES = 20
"""More sites than this are summed up by size."""
FEWEST_DESCRIBED = 5
"""A share among fewer patients is close to their rows, and is not shown."""
_MOST_CLASS_COLUMNS = 4
_SIZE_BANDS = (0, 25, 50, 100, 250, 1_000, 10_000, float("inf"))


def largest_first(trial: Trial) -> list[SiteSummary]:
    return sorted(trial.sites, key=lambda site: -site.patients)


def sites_table(
    trial: Trial, most: int | None = None, requests: Mapping[str, int] | None = None
) -> TextTable:
    schema = trial.settings.schema
    listed = [1] if len(schema.classes) == 2 else range(len(schema.classes))[:_MOST_CLASS_COLUMNS]
    rows = []
    for site in largest_first(trial)[:most]:
        shares = [*(site.class_rows[number] / site.rows for number in listed), site.missing_share]
        cells = [f"{share:.0%}" if site.patients >= FEWEST_DESCRIBED else "–" for share in shares]
        asked = [] if requests is None else [f"{requests.get(site.name, 0):,}"]
        rows.append((site.name, f"{site.patients:,}", *cells, str(site.shards), *asked))
    classes = (
        f"{schema.label} = {schema.classes[number]}"
        if len(listed) == 1
        else f"Class {schema.classes[number]}"
        for number in listed
    )
    return TextTable(
        ("Site", "Patients", *classes, "Missing", "Shards", *(["Requests"] * (requests is not None))), rows
    )


def scores_table(trial: Trial, beside: Sequence[Trial] = ()) -> TextTable:
    """The final scores. The trial must have some."""
    assert trial.after is not None
    named = [(method_name(one.settings.method), one.after.learned) for one in (trial, *beside) if one.after]
    named.insert(1, ("Euclidean, same scaling", trial.after.euclidean))
    return TextTable(
        (f"Scores (%), {counted(trial.after.learned.queries, 'held-out row')}", *SCORE_TITLES.values()),
        [(name, *map(percent, scores.headline().values())) for name, scores in named],
    )


def results_by_size(trial: Trial) -> list[SiteResult]:
    by_name = {result.name: result for result in trial.site_results}
    return [by_name[site.name] for site in largest_first(trial) if site.name in by_name]


def gain_table(trial: Trial) -> TextTable:
    """Each site's AUROC under the four metrics; for many sites, the means by size."""
    results = results_by_size(trial)
    if len(results) <= MOST_NAMED_SITES:
        return site_auroc_table(results)
    patients, rows = {site.name: site.patients for site in trial.sites}, []
    for low, high in [*reversed(list(pairwise(_SIZE_BANDS))), (0, float("inf"))]:
        band = [result for result in results if low <= patients[result.name] < high]
        means, compared = site_means(band, lambda scores: scores.auroc)
        if band:
            name = f"{low:,} or more" if high == float("inf") else f"{low or 1:,} to {high - 1:,}"
            name = "All" if (low, high) == (0, float("inf")) else name
            change = points(means["federated"] - means["alone"]) if means else UNDEFINED
            rows.append((name, change, *_by_metric(means), f"{compared:,} of {len(band):,}"))
    titles = ("Patients at the site", "Gain", *METRIC_TITLES.values(), "Sites compared")
    return TextTable(titles, rows, "AUROC (%) within each site, weighted by held-out rows")


def site_auroc_table(results: Sequence[SiteResult]) -> TextTable:
    rows = [
        (
            result.name,
            UNDEFINED if (change := auroc_gain(result)) is None else points(change),
            *(percent(None if scores is None else scores.auroc) for scores in result.scores().values()),
            f"{result.queries:,}",
        )
        for result in results
    ]
    return TextTable(
        ("Site", "Gain", *METRIC_TITLES.values(), "Held-out rows"), rows, "AUROC (%) within each site"
    )


def class_table(trial: Trial) -> TextTable:
    """Each class's scores, as means over the sites."""
    rows = []
    for name, title, pick in _class_scores(trial):
        means, compared = site_means(trial.site_results, pick)
        rows.append((name, title, f"{compared:,}", *_by_metric(means)))
    caption = "By class (%): the mean over the sites that have all four, weighted by held-out rows"
    return TextTable(("Class", "Score", "Sites", *METRIC_TITLES.values()), rows, caption, text_columns=2)


def site_class_table(trial: Trial) -> TextTable:
    """Each class's scores at each site that has enough held-out rows to describe."""
    rows = [
        (result.name, name, title, *(percent(pick(one) if one else None) for one in result.scores().values()))
        for result in results_by_size(trial)
        if result.queries >= FEWEST_DESCRIBED
        for name, title, pick in _class_scores(trial)
    ]
    caption = f"By site and class (%), for sites with at least {FEWEST_DESCRIBED} held-out rows"
    return TextTable(("Site", "Class", "Score", *METRIC_TITLES.values()), rows, caption, text_columns=3)


def _class_scores(trial: Trial) -> list[tuple[str, str, Callable[[Scores], float | None]]]:
    """Class, score and how to read it. With two classes, both have the AUROC of the whole."""

    def reader(field: str, number: int) -> Callable[[Scores], float | None]:
        return lambda scores: getattr(scores, f"class_{field}")[number]

    classes = trial.settings.schema.classes
    return [
        (name, SCORE_TITLES[field], reader(field, number))
        for number, name in enumerate(classes)
        for field in ("recall_at_1", "auroc")[: 1 if len(classes) == 2 else 2]
    ]


def _by_metric(means: Mapping[str, float]) -> list[str]:
    return [percent(means.get(metric)) for metric in METRIC_TITLES]
