"""What each site gains by joining: four metrics, each scored by that site's node on its own patients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pateraser_fl.arrays import repeated
from pateraser_fl.cli.shell import progress
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import InputError, TrainingError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.learning.model import Model
from pateraser_fl.scoring import Scores
from pateraser_fl.settings import POOLED, Settings
from simulations.experiment.measures import query_limit, retrain

METRIC_TITLES = {"federated": "Federated", "alone": "Alone", "pooled": "Pooled", "euclidean": "Euclidean"}


@dataclass(frozen=True)
class SiteResult:
    """A site's scores on the same queries and gallery. None where there is no such model, or no query.

    Attributes:
        alone: the same method and shards, trained on this site's patients only.
        pooled: the same method, trained on all sites' rows in one place.
        euclidean: the federated model's scaling, with the identity matrix.
    """

    name: str
    federated: Scores | None
    alone: Scores | None
    pooled: Scores | None
    euclidean: Scores | None

    @property
    def queries(self) -> int:
        return 0 if self.federated is None else self.federated.queries

    def scores(self) -> dict[str, Scores | None]:
        return {metric: getattr(self, metric) for metric in METRIC_TITLES}


def compare_sites(federation: Federation, present: Cohort, max_queries: int | None) -> tuple[SiteResult, ...]:
    """`score_sites`, with the references trained on the patients who are present."""
    settings, by_site = federation.settings, present.positions_by_site()
    return score_sites(
        federation,
        list(by_site),
        lambda site: trained_model(present.take(by_site[site]), settings),
        lambda: pooled_model(present, settings),
        max_queries,
    )


def score_sites(
    federation: Federation,
    sites: Sequence[str],
    train_alone: Callable[[str], Model | None],
    train_pooled: Callable[[], Model | None],
    max_queries: int | None,
) -> tuple[SiteResult, ...]:
    """Flower `evaluate` rounds for the federation's model and its three references.

    Empty where there is no model, no held-out patient, or only one site.
    """
    settings, model = federation.settings, federation.model
    refused = "evaluate" in settings.method.refuses and not settings.simulated
    if model is None or refused or not settings.test_share or len(sites) < 2:
        return ()

    def evaluate(one: Model | None, where: Sequence[str]) -> dict[str, Scores | None]:
        return {} if one is None else federation.evaluate_sites(one, where, query_limit(max_queries))

    results = []
    with progress("Scoring each site", len(sites)) as advance:
        federated, pooled, euclidean = (
            evaluate(one, sites) for one in (model, train_pooled(), model.euclidean())
        )
        for site in sites:
            alone = evaluate(None if federated.get(site) is None else train_alone(site), [site])
            results.append(
                SiteResult(site, *(each.get(site) for each in (federated, alone, pooled, euclidean)))
            )
            advance(1)
    return tuple(results)


def site_means(
    results: Sequence[SiteResult], pick: Callable[[Scores], float | None], metrics: Sequence[str] = ()
) -> tuple[dict[str, float], int]:
    """One score's mean over sites by metric, weighted by held-out rows, and how many sites it covers.

    Only the sites that have the score for all of `metrics` count, so the means compare.
    The default is the four, or three if there is no pooled model.
    """
    usual = [name for name in METRIC_TITLES if name != "pooled" or any(one.pooled for one in results)]
    names, values, weights = list(metrics or usual), [], []
    for result in results:
        row = [None if (scores := result.scores()[name]) is None else pick(scores) for name in names]
        if None not in row:
            values.append(row)
            weights.append(result.queries)
    if not values:
        return {}, 0
    means = np.average(np.array(values, np.float64), axis=0, weights=weights)
    return dict(zip(names, means.tolist(), strict=True)), len(values)


def pooled_model(present: Cohort, settings: Settings) -> Model | None:
    """The same training patients at one site: in one shard, unless the method lays out its own shards."""
    keys = settings.row_keys(present)
    training = settings.trains_on(keys)
    together = replace(
        present.take(training),
        ids=keys[training].astype(str).astype(object),  # two hospitals' patient 17 stay two patients
        sites=repeated(POOLED, int(training.sum())),
    )
    shards = max(settings.shards.values()) if settings.method.overrides("partition") else 1
    pooled = replace(settings, shards={POOLED: shards}, mask_levels={}, test_share=0.0, validation=False)
    return trained_model(together, pooled)


def trained_model(cohort: Cohort, settings: Settings) -> Model | None:
    try:
        return retrain(cohort, settings).model
    except (InputError, TrainingError):  # too few patients for this method
        return None
