"""What each site gains by joining: the federation's risks for its patients, against its own alone."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pateraser_fl import Cohort, Federation, Model, Rows, Scores
from pateraser_fl.arrays import Bools, Floats, repeated
from pateraser_fl.cli.shell import progress
from pateraser_fl.scoring import JACKKNIFE_GROUPS
from pateraser_fl.settings import POOLED, Settings
from simulations.experiment.held_out import held_out_risks, ranking, rarest_event, split_rows
from simulations.experiment.intervals import Estimate, t_quantile
from simulations.experiment.measures import auroc_estimate, query_limit, sample, trained_model

_HIGHEST_SHARE = 0.2
"""Of a site's patients, those with the highest risks: whom it might watch more closely."""


@dataclass(frozen=True)
class Gain:
    """A site's held-out rows, ranked by the federation's metric and voters, and by its own of both.

    Attributes:
        federated, alone: the AUROC of the risks; with a time, their concordance.
        error: the standard error of their difference; None with too few events.
        events: of the rarest outcome that is reported; with a time, those seen by the horizon.
        found_federated, found_alone: those events among the fifth of the rows with the highest risks.
    """

    federated: float
    alone: float
    error: float | None
    rows: int
    events: int
    found_federated: int
    found_alone: int

    @property
    def mean(self) -> float:
        """Federated less alone."""
        return self.federated - self.alone

    def interval(self, sites: int) -> Estimate:
        """With 95% confidence that those of so many sites all hold, by Bonferroni's correction.

        An error from a few events is itself uncertain, so they limit the degrees of freedom.
        """
        if self.error is None:
            return Estimate(self.mean, None, None, 1)
        groups = max(2, min(self.events, self.rows - self.events, JACKKNIFE_GROUPS))
        margin = t_quantile(groups, 0.05 / sites) * self.error
        return Estimate(self.mean, max(self.mean - margin, -1), min(self.mean + margin, 1), groups)


@dataclass(frozen=True)
class SiteResult:
    """One site's gain, and its search among its own patients.

    Attributes:
        scores: under the metric trained through the federation, `alone`, on all rows in one place, and not
            at all. None where there is no such model, or no query.
        gain: None unless it can train alone, and has held-out patients of two outcomes.
    """

    name: str
    scores: dict[str, Scores | None]
    gain: Gain | None


def score_sites(
    federation: Federation,
    sites: Sequence[str],
    train_alone: Callable[[str], Model | None],
    on_all_rows: Callable[[Callable[[Cohort, Bools], Any]], Any],
    max_queries: int | None,
    horizon: float | None,
) -> list[SiteResult]:
    """Empty where there is no model, no held-out patient, or only one site.

    A site's search among its own patients is a Flower `evaluate` round.

    Args:
        train_alone, on_all_rows: the `Evaluator`'s.
    """
    settings = federation.settings
    model = federation.model
    refused = "evaluate" in settings.method.refuses and not settings.simulated
    if model is None or refused or not settings.test_share or len(sites) < 2:
        return []
    limit = query_limit(max_queries)

    def evaluate(metric: Model | None, where: Sequence[str]) -> dict[str, Scores | None]:
        return federation.evaluate_sites(metric, where, limit) if metric else {}

    own_models = {}
    with progress("Scoring each site", len(sites)) as advance:
        scores = {
            "federated": evaluate(model, sites),
            "alone": {},
            "pooled": evaluate(on_all_rows(partial(_pooled_model, settings)), sites),
            "euclidean": evaluate(model.scaling_only(), sites),
        }
        for site in sites:
            own = train_alone(site) if scores["federated"].get(site) else None
            if own:
                own_models[site] = own
                scores["alone"] |= evaluate(own, [site])
            advance(1)
        gains = on_all_rows(partial(_gains, settings, model, own_models, limit, horizon)) or {}
    return [
        SiteResult(site, {metric: scores[metric].get(site) for metric in scores}, gains.get(site))
        for site in sites
    ]


def _gains(
    settings: Settings,
    model: Model,
    own_models: Mapping[str, Model],
    limit: int,
    horizon: float | None,
    cohort: Cohort,
    present: Bools,
) -> dict[str, Gain | None]:
    if not own_models:
        return {}
    schema = settings.schema
    voters, held_out = split_rows(cohort, present, settings)
    asked = [sample(held_out.take(held_out.sites == site), limit) for site in own_models]
    queries = Rows.join(asked)
    federated = held_out_risks(model, voters, queries, schema, horizon)
    label = rarest_event(voters.labels, schema)
    gains = {}
    for (site, own), rows in zip(own_models.items(), asked, strict=True):
        alone = held_out_risks(own, voters.take(voters.sites == site), rows, schema, horizon)
        gains[site] = gain_of(federated[queries.sites == site], alone, rows, label, horizon)
    return gains


def gain_of(
    federated: Floats, alone: Floats, rows: Rows, label: int, horizon: float | None = None
) -> Gain | None:
    """The gain of the first (q, c) risks over the second, counting the class `label` as the event."""
    first = ranking(federated, rows)
    second = ranking(alone, rows)
    if first.auroc is None or second.auroc is None:
        return None
    is_event = rows.labels == label
    if horizon and rows.times is not None:
        is_event &= rows.times <= horizon
    events = int(is_event.sum())

    # Two rankings can agree on every one of a few events by luck, which the jackknife takes for certainty.
    error = None
    jackknife = auroc_estimate(first, second)
    if jackknife and jackknife.margin is not None:
        luck = 0.25 / max(1, min(events, len(rows) - events))
        error = math.hypot(jackknife.margin / t_quantile(jackknife.n), luck)
    highest = round(_HIGHEST_SHARE * len(rows))
    found = (
        int(is_event[np.argsort(-risks[:, label], kind="stable")[:highest]].sum())
        for risks in (federated, alone)
    )
    return Gain(first.auroc, second.auroc, error, len(rows), events, *found)


def mean_gain(gains: Sequence[Gain]) -> Estimate | None:
    """The mean, weighted by held-out events, with a 95% interval.

    Where a site has too few events for an error, its gain stands in: on average, that is no smaller.
    """
    if not gains:
        return None
    events = np.array([gain.events or 1 for gain in gains])
    weights = events / events.sum()
    mean = float(weights @ [gain.mean for gain in gains])
    errors = weights * [gain.error or gain.mean for gain in gains]
    margin = t_quantile(JACKKNIFE_GROUPS) * math.hypot(*errors)
    return Estimate(mean, mean - margin, mean + margin, len(gains))


def _pooled_model(settings: Settings, cohort: Cohort, present: Bools) -> Model | None:
    """The same training patients at one site: in one shard, unless the method lays out its own shards."""
    rows, _ = split_rows(cohort, present, settings)
    # Two hospitals' patient 17 stay two patients.
    ids = rows.keys.astype(str).astype(object)
    together = replace(rows, ids=ids, sites=repeated(POOLED, len(rows)))
    shards = 1 if settings.method.partitions_by_hash else max(settings.shards.values())
    pooled = replace(
        settings, shards={POOLED: shards}, mask_levels={}, test_share=0.0, validation=False
    )
    return trained_model(Cohort.of_rows(cohort.schema, together), pooled)
