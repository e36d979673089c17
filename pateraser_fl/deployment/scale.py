"""Agreeing on the scale of a deployment whose set-up gave none."""

from dataclasses import replace

import numpy as np

from pateraser_fl.arrays import Arrays, Shapes, shapes_of
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.federation.intake import FEWEST_VALUES
from pateraser_fl.federation.link import Link
from pateraser_fl.federation.messages import ARRAYS, Header, Traffic, pack, unpack
from pateraser_fl.federation.runtimes.supernodes import SCALE
from pateraser_fl.federation.site import Site
from pateraser_fl.learning.scaling import Scale, Summary, coarse_scale
from pateraser_fl.learning.survival import EDGES
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import CoordinatorState
from pateraser_fl.storage.versions import with_stored_scale

_TAKEN = "query.scale"
_ESTIMATE = "query.estimate"


def telling_scale(link: Link, settings: Settings) -> Link:
    """The link, on which each message also carries the settings' scale, if the method has one."""
    scale = settings.schema.scale
    if settings.method.uses_scale and scale.is_complete:
        return replace(link, attached={SCALE: pack(scale._asdict())})
    return link


def with_agreed_scale(settings: Settings, state: CoordinatorState, link: Link) -> Settings:
    """The coordinator's settings with the scale that they lack.

    A scale that a hospital has already taken comes first, since the coordinator may have been restored from
    a backup. Then comes the stored model's, and what that lacks is pooled from the hospitals' estimates.
    """
    if not settings.lacks_scale:
        return settings
    schema = settings.schema

    def ask(message_type: str, shapes: Shapes) -> list[Arrays]:
        """The valid answers, from one node of each hospital."""
        by_site = {shard.site: shard for shard in link.nodes}
        headers = [Header(shard, settings.fingerprint(site)) for site, shard in by_site.items()]
        answers = Traffic(link).ask(
            headers, message_type, lambda reply: unpack(reply.content.get(ARRAYS), shapes), {}
        )
        return list(answers.values())

    taken = ask(_TAKEN, shapes_of(schema.scale._asdict()))
    if taken:
        return replace(settings, schema=schema.with_scale(Scale(**taken[0]), overwrite=True))
    stored = with_stored_scale(settings, state)
    outcomes = (2, len(EDGES)) if schema.time else (len(schema.classes),)
    shapes: Shapes = {"summary": (3, len(schema.binary)), "outcomes": outcomes}
    estimates = ask(_ESTIMATE, shapes) if stored.lacks_scale else []
    if not estimates:
        return stored
    summaries = [Summary(*one["summary"]) for one in estimates]
    counts = np.sum([one["outcomes"] for one in estimates], axis=0)
    pooled = coarse_scale(summaries, counts, schema.binary)
    return replace(stored, schema=stored.schema.with_scale(pooled))


def _taken(site: Site) -> Arrays:
    scale = site.settings.schema.scale
    return scale._asdict() if scale.is_complete else {}


def _estimate(site: Site) -> Arrays:
    """The rounded scale of a hospital's rows, with weights that are rounded to a power of two.

    A baseline hazard cannot be pooled from rounded ones, so with times the outcomes are counts by interval.
    """
    settings = site.settings
    rows = site.training_rows()
    if not settings.lacks_scale or rows.n_patients < max(settings.method.min_patients, 1):
        return {}
    cohort = Cohort.of_rows(settings.schema, rows)
    own = cohort.observed_scale()
    values = np.sum(~np.isnan(rows.features), axis=0)
    weight = np.exp2(np.floor(np.log2(np.maximum(values, 1))))
    told = values >= min(FEWEST_VALUES, len(rows))
    return {
        "summary": np.where(told, [weight, own.centre, own.spread], 0.0),
        "outcomes": cohort.outcome_counts() if cohort.schema.time else own.shares * weight.max(),
    }


SCALE_QUERIES = {_TAKEN: _taken, _ESTIMATE: _estimate}
"""A hospital's answer to each type of message."""
