"""What each site gains by joining: four metrics, each scored by that site's node on its own patients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pateraser_fl import Cohort, Federation, Model, Scores
from pateraser_fl.arrays import repeated
from pateraser_fl.cli.shell import progress
from pateraser_fl.settings import POOLED, Settings
from simulations.experiment.intervals import Estimate, estimate
from simulations.experiment.measures import auroc_estimate, query_limit, trained_model

METRICS = ("federated", "alone", "pooled", "euclidean")
"""Trained through the federation; on the site's patients only; on all rows in one place; and not at all."""


@dataclass(frozen=True)
class SiteResult:
    """A site's scores under each of `METRICS`. None where there is no such model, or no query."""

    name: str
    scores: dict[str, Scores | None]

    @property
    def class_queries(self) -> tuple[int, ...]:
        """Its held-out rows by class."""
        federated = self.scores["federated"]
        return federated.class_queries if federated else ()

    @property
    def queries(self) -> int:
        """Its held-out rows."""
        return sum(self.class_queries)

    @cached_property
    def gain(self) -> Estimate | None:
        """The federated metric's AUROC, less that of the site's own."""
        federated = self.scores["federated"]
        alone = self.scores["alone"]
        return auroc_estimate(federated, alone) if federated and alone else None


def score_sites(
    federation: Federation,
    sites: Sequence[str],
    train_alone: Callable[[str], Model | None],
    train_pooled: Callable[[], Model | None],
    max_queries: int | None,
) -> list[SiteResult]:
    """Flower `evaluate` rounds at those sites, for the federation's model and its three references.

    Empty where there is no model, no held-out patient, or only one site.

    Args:
        train_alone, train_pooled: give the model of one site's patients, and of all in one place.
    """
    settings = federation.settings
    model = federation.model
    refused = "evaluate" in settings.method.refuses and not settings.simulated
    if model is None or refused or not settings.test_share or len(sites) < 2:
        return []

    def evaluate(metric: Model | None, where: Sequence[str]) -> dict[str, Scores | None]:
        return federation.evaluate_sites(metric, where, query_limit(max_queries)) if metric else {}

    with progress("Scoring each site", len(sites)) as advance:
        scores = {
            "federated": evaluate(model, sites),
            "alone": {},
            "pooled": evaluate(train_pooled(), sites),
            "euclidean": evaluate(model.euclidean(), sites),
        }
        for site in sites:
            if scores["federated"].get(site):
                scores["alone"] |= evaluate(train_alone(site), [site])
            advance(1)
    return [
        SiteResult(site, {metric: scores[metric].get(site) for metric in METRICS}) for site in sites
    ]


def mean_gain(results: Sequence[SiteResult]) -> Estimate | None:
    """The sites' mean gain, weighted by held-out rows, with an interval from how much the sites disagree."""
    known = [(site.gain.mean, site.queries) for site in results if site.gain]
    if not known:
        return None
    gains, weights = np.array(known).T
    mean = np.average(gains, weights=weights)
    linearised = mean + weights / weights.mean() * (gains - mean)  # the weighted mean is a ratio
    return estimate(linearised.tolist())


def mean_aurocs(results: Sequence[SiteResult]) -> tuple[dict[str, float], int]:
    """By metric, the sites' mean AUROC, weighted by held-out rows; and of how many sites that is.

    Only the sites that have an AUROC under every metric count, so that the means compare. A metric that no
    site has is left out.
    """
    metrics = [metric for metric in METRICS if any(site.scores[metric] for site in results)]
    values = []
    weights = []
    for site in results:
        row = [scores.auroc for scores in site.scores.values() if scores]
        if row and len(row) == len(metrics) and None not in row:
            values.append(row)
            weights.append(site.queries)
    if not values:
        return {}, 0
    means = np.average(np.array(values, float), axis=0, weights=weights)
    return dict(zip(metrics, means, strict=True)), len(values)


def pooled_model(present: Cohort, settings: Settings) -> Model | None:
    """The same training patients at one site: in one shard, unless the method lays out its own shards."""
    keys = settings.row_keys(present)
    training = settings.trains_on(keys)
    together = replace(
        present.take(training),
        ids=keys[training]
        .astype(str)
        .astype(object),  # two hospitals' patient 17 stay two patients
        sites=repeated(POOLED, int(training.sum())),
    )
    shards = 1 if settings.method.partitions_by_hash else max(settings.shards.values())
    pooled = replace(
        settings,
        shards={POOLED: shards},
        mask_levels={},
        test_share=0.0,
        validation=False,
    )
    return trained_model(together, pooled)
