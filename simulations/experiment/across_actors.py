"""What a run measures over all sites when Ray actors hold the rows.

A function that takes a `Site` runs in that site's actor. One that takes `SiteActors` fetches rows, so it is
given to `SiteActors.in_a_worker`, and only its result reaches the command.
"""

from typing import TYPE_CHECKING

import numpy as np

from pateraser_fl import Cohort, Model, Rows, Settings
from pateraser_fl.arrays import Floats, Keys
from pateraser_fl.federation.patients import Patient, PatientRef
from pateraser_fl.federation.site import Site
from pateraser_fl.learning.determinism import draw
from pateraser_fl.neighbours import nearest
from pateraser_fl.scoring import Scores, score, voters_for
from simulations.experiment.measures import PairedScores, size_of
from simulations.experiment.site_results import pooled_model, trained_model
from simulations.options.inputs import random_patients

if TYPE_CHECKING:
    from pateraser_fl.federation.runtimes.site_actors import SiteActors

_FEWEST_NEIGHBOURS = 10
"""Precision@10 reads that many, however few vote."""
_QUANTILES = 200


def paired_scores(
    actors: "SiteActors",
    model: Model,
    n_classes: int,
    max_queries: int | None,
) -> PairedScores | None:
    """What `score_federation` gives. Each site sends only the rows that are near a query."""
    held_out = actors.each(lambda site: _first(site.held_out_rows(), max_queries))
    queries = _first(Rows.join(list(held_out)), max_queries)
    if not len(queries):
        return None
    n_rows = sum(actors.each(lambda site: len(site.training_rows())))
    voters = voters_for(n_rows)
    k = max(voters, _FEWEST_NEIGHBOURS)

    def scored(metric: Model) -> Scores | None:
        parts: list[Rows] = []
        shortlists = actors.each(lambda site: _shortlist(site.training_rows(), metric, queries, k))
        for part in shortlists:
            parts.append(part)
            if sum(map(len, parts)) > 2 * k * len(queries):
                parts = [_shortlist(Rows.join(parts), metric, queries, k)]
        return score(metric, Rows.join(parts), queries, n_classes, voters=voters)

    learned = scored(model)
    euclidean = scored(model.euclidean())
    return PairedScores(learned, euclidean) if learned and euclidean else None


def _first(rows: Rows, count: int | None) -> Rows:
    return rows.take(np.arange(len(rows))[:count])


def _shortlist(gallery: Rows, model: Model, queries: Rows, k: int) -> Rows:
    """Rows that include every query's k nearest."""
    if len(gallery) <= k * len(queries):
        return gallery
    found, _ = nearest(
        model.transform(gallery.features),
        model.transform(queries.features),
        k,
        patients=(gallery.keys, queries.keys),
    )
    return gallery.take(np.unique(found[found >= 0]))


def patient_count(actors: "SiteActors") -> int:
    """The patients of all sites. One who is at several under a shared id counts once."""
    return len(np.unique(np.concatenate(list(actors.each(_patient_keys)))))


def site_patients(site: Site) -> tuple[str, int]:
    """The site's name, and its number of patients."""
    return site.name, len(_patient_keys(site))


def _patient_keys(site: Site) -> Keys:
    return np.unique(np.concatenate([site.current_rows(slot).keys for slot in site.slots]))


def alone(site: Site) -> Model | None:
    """The model of the site's own patients."""
    return trained_model(_present(site), site.settings)


def pooled(actors: "SiteActors", settings: Settings) -> Model | None:
    """The model of all sites' rows in one place."""
    return pooled_model(Cohort.join(list(actors.each(_present))), settings)


def _present(site: Site) -> Cohort:
    rows = Rows.join([site.training_rows(), site.held_out_rows()])
    return Cohort(site.settings.schema, rows.features, rows.labels, rows.ids, rows.sites)


def column_quantiles(actors: "SiteActors", n_rows: int) -> Floats:
    """Evenly spaced values of each sorted column, the missing ones last. A line of it is no patient."""
    step = n_rows // (50 * _QUANTILES) + 1
    samples = actors.each(lambda site: _present(site).features[::step])
    values = np.sort(np.concatenate(list(samples)), axis=0)
    places = (np.arange(_QUANTILES) + 0.5) * len(values) / _QUANTILES
    return values[places.astype(int)]


def random_requests(
    actors: "SiteActors",
    settings: Settings,
    count: int,
    besides: list[PatientRef],
) -> list[PatientRef]:
    """The patients that `random_patients` picks from all the rows. Only a few ids leave each site."""
    by_site = actors.each(_first_to_erase, count + len(besides))
    candidates = [patient for patients in by_site for patient in patients]
    sites, ids = np.array(candidates, object).reshape(-1, 2).T
    without_values = Cohort(
        settings.schema,
        np.empty((len(ids), 0)),
        np.zeros(len(ids), np.int64),
        ids,
        sites,
    )
    return random_patients(without_values, settings, count, besides)


def _first_to_erase(site: Site, count: int) -> list[Patient]:
    rows = site.training_rows()
    keys, first = np.unique(rows.keys, return_index=True)
    chosen = first[np.argsort(draw(keys, "erase"))[:count]]
    return [Patient(site.name, id_) for id_ in rows.ids[chosen]]


def memory_bytes(site: Site) -> int:
    """What the method keeps at the site."""
    return size_of(map(site.store.memory, range(site.n_shards)))
