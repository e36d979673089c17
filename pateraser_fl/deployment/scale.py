"""The scale of a deployment: whether a hospital's rows fit it, and agreeing on one where set-up gave none."""

from dataclasses import replace

import numpy as np

from pateraser_fl.arrays import Arrays
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import listed
from pateraser_fl.errors import InputError
from pateraser_fl.federation.link import Link
from pateraser_fl.federation.runtimes.scale_messages import ask_for_scales
from pateraser_fl.federation.site import Site
from pateraser_fl.learning.model import CLIP
from pateraser_fl.learning.scaling import Scale, Summary, coarse_scale, local_scaling
from pateraser_fl.settings import Settings
from pateraser_fl.storage.migration import with_stored_scale
from pateraser_fl.storage.records import CoordinatorState

_FEWEST_VALUES = 10
"""Fewer values of a column say too little about its units, and too much about their patients."""
_NARROWEST = 1 / 16
"""Values that vary by less than this share of the scale's spread are lost in the mask."""


def lacks_scale(settings: Settings) -> bool:
    return settings.method.uses_scale and not settings.schema.scale.is_complete


def require_within_scale(cohort: Cohort, schema: Schema) -> None:
    """Refuse rows that the scale would blot out: a number column that is mostly clipped, or hardly varies."""
    scale = schema.scale
    own = local_scaling(cohort.features, schema.binary)
    with np.errstate(over="ignore"):
        clipped = np.sum(np.abs(cohort.features - scale.centre) > CLIP * scale.spread, axis=0)
    narrow = (own.spread > 0) & (own.spread < _NARROWEST * scale.spread)
    far = ~schema.binary & (own.observed >= _FEWEST_VALUES) & (narrow | (clipped > own.observed / 2))
    if far.any():
        first, *others = np.flatnonzero(far)
        found = (
            f"{schema.feature_names[first]} is about {own.centre[first]:.3g} ± {own.spread[first]:.3g} here, "
            f"and {scale.centre[first]:.3g} ± {scale.spread[first]:.3g} in the scale"
        )
        if others:
            found += f" (also far: {listed([schema.feature_names[at] for at in others])})"
        raise InputError(
            f"These rows lie far outside the invitation's scale: {found}. If your units differ, "
            "convert them; if the coordinator's example rows were made up, it must set up again with "
            "--range; if your patients really differ that much, give --outside-scale."
        )


def with_agreed_scale(settings: Settings, state: CoordinatorState, link: Link) -> Settings:
    """The coordinator's settings with the scale that they lack.

    A scale that a hospital has already taken comes first, since the coordinator may have been restored from
    a backup. Then comes the stored model's, and what that lacks is pooled from the hospitals' estimates.
    """
    if not lacks_scale(settings):
        return settings
    stored = with_stored_scale(settings, state)
    answers = ask_for_scales(link, settings, estimate=lacks_scale(stored))
    for one in answers:
        if one["agreed"]:
            agreed = Scale(one["centre"], one["spread"], one["shares"])
            return replace(settings, schema=settings.schema.with_scale(agreed))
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
        return schema.scale._asdict() | {"weight": np.ones(len(schema.binary)), "agreed": np.array(True)}
    if not estimate or not lacks_scale(site.settings):
        return {}
    rows = site.training_rows()
    if rows.n_patients < max(site.settings.method.min_patients, 1):
        return {}
    own = Cohort(schema, rows.features, rows.labels, rows.ids, rows.sites).observed_scale()
    values = np.sum(~np.isnan(rows.features), axis=0)
    told = values >= min(_FEWEST_VALUES, len(rows))
    return {
        "centre": np.where(told, own.centre, 0.0),
        "spread": np.where(told, own.spread, 0.0),
        "shares": own.shares,
        "weight": np.where(told, np.exp2(np.floor(np.log2(np.maximum(values, 1)))), 0.0),
        "agreed": np.array(False),
    }
