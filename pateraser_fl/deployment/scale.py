"""Agreeing on the scale of a deployment whose set-up gave none."""

from dataclasses import replace

import numpy as np

from pateraser_fl.arrays import Arrays
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.federation.intake import FEWEST_VALUES
from pateraser_fl.federation.link import Link
from pateraser_fl.federation.runtimes.scale_messages import ask_for_scales
from pateraser_fl.federation.site import Site
from pateraser_fl.learning.scaling import Scale, Summary, coarse_scale
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import CoordinatorState
from pateraser_fl.storage.versions import with_stored_scale


def with_agreed_scale(settings: Settings, state: CoordinatorState, link: Link) -> Settings:
    """The coordinator's settings with the scale that they lack.

    A scale that a hospital has already taken comes first, since the coordinator may have been restored from
    a backup. Then comes the stored model's, and what that lacks is pooled from the hospitals' estimates.
    """
    if not settings.lacks_scale:
        return settings
    stored = with_stored_scale(settings, state)
    answers = ask_for_scales(link, settings, estimate=stored.lacks_scale)
    for one in answers:
        if one["agreed"]:
            agreed = Scale(*map(one.__getitem__, Scale._fields))
            return replace(settings, schema=settings.schema.with_scale(agreed, overwrite=True))
    if not answers:
        return stored
    summaries = [Summary(one["weight"], one["centre"], one["spread"]) for one in answers]
    class_counts = np.sum([one["shares"] * one["weight"].max() for one in answers], axis=0)
    pooled = coarse_scale(summaries, class_counts, settings.schema.binary)
    return replace(stored, schema=stored.schema.with_scale(pooled))


def scale_answer(site: Site, estimate: bool) -> Arrays:
    """What a hospital tells `ask_for_scales`. An estimate is rounded, and its weights to a power of two."""
    schema = site.settings.schema
    if schema.scale.is_complete:
        return schema.scale._asdict() | {
            "weight": np.ones(len(schema.binary)),
            "agreed": np.array(True),
        }
    if not estimate or not site.settings.lacks_scale:
        return {}
    rows = site.training_rows()
    if rows.n_patients < max(site.settings.method.min_patients, 1):
        return {}
    own = Cohort.of_rows(schema, rows).observed_scale()
    values = np.sum(~np.isnan(rows.features), axis=0)
    told = values >= min(FEWEST_VALUES, len(rows))
    return {
        "centre": np.where(told, own.centre, 0.0),
        "spread": np.where(told, own.spread, 0.0),
        "shares": own.shares,
        "times": own.times,
        "hazard": own.hazard,
        "weight": np.where(told, np.exp2(np.floor(np.log2(np.maximum(values, 1)))), 0.0),
        "agreed": np.array(False),
    }
