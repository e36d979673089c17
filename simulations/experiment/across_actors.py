"""What a run measures over all sites when Ray actors hold the rows.

A function that takes a `Site` runs in that site's actor. One that takes `SiteActors` fetches rows, so it is
given to `SiteActors.in_a_worker`, and only its result reaches the command.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pateraser_fl import Cohort, Model, RayFederation, Rows, Settings
from pateraser_fl.arrays import Bools, Floats, Keys
from pateraser_fl.cli.shell import progress
from pateraser_fl.data.cohort import RowCounts
from pateraser_fl.federation.patients import Patient, PatientRef
from pateraser_fl.federation.site import Site
from pateraser_fl.learning.determinism import draw
from pateraser_fl.neighbours import nearest
from pateraser_fl.scoring import Scores, score, voters_for
from simulations.experiment.evaluator import Evaluator
from simulations.experiment.measures import (
    PairedScores,
    Retraining,
    sample,
    size_of,
    timed_training,
    trained_model,
)
from simulations.options.inputs import random_patients

if TYPE_CHECKING:
    from pateraser_fl.federation.runtimes.site_actors import SiteActors

_FEWEST_NEIGHBOURS = 10
"""Precision@10 reads that many, however few vote."""
_QUANTILES = 200
_MOST_POOLED_ROWS = 2_000_000
"""The harm, the gains and the pooled reference need all rows in one worker; a larger run goes without."""


class ActorEvaluator(Evaluator):
    """Asks the sites' actors for whatever needs their rows."""

    federation: RayFederation

    def score(self, max_queries: int | None) -> PairedScores | None:
        model = self.federation.model
        if model is None or not self.settings.test_share:
            return None
        n_classes = len(self.settings.schema.classes)
        with progress("Scoring", 1):
            return self.federation.actors.in_a_worker(
                _paired_scores,
                model,
                n_classes,
                max_queries,
            )

    def retrain(self) -> Retraining:
        with progress("Retraining from scratch", 1):
            return timed_training(self.federation.from_scratch)

    def retrain_at_end(self) -> Retraining:
        self.federation.actors.close()
        return self.retrain()

    def _bytes_at_clients(self) -> int:
        sizes = self.federation.actors.each(
            lambda site: size_of(map(site.store.memory, range(site.n_shards)))
        )
        return sum(sizes)

    def _site_sizes(self) -> list[tuple[str, int, list[int], RowCounts]]:
        return [
            (name, site.patients, site.class_patients, site.reading.counts)
            for name, site in self.federation.loaded.items()
        ]

    def _present_sites(self) -> list[str]:
        return sorted(name for name, count in self._patients_by_site().items() if count)

    def _patients_by_site(self) -> dict[str, int]:
        return dict(self.federation.actors.each(lambda site: (site.name, len(_patient_keys(site)))))

    def _count_patients(self) -> int:
        if self.settings.shared_ids:
            return int(self.federation.actors.in_a_worker(_patient_count))
        return sum(self._patients_by_site().values())

    def _train_alone(self, site: str) -> Model | None:
        return self.federation.actors.at(
            site, lambda own: trained_model(_present(own), own.settings)
        )

    def on_all_rows(self, function: Callable[[Cohort, Bools], Any]) -> Any:
        if sum(counts.rows for *_, counts in self._site_sizes()) > _MOST_POOLED_ROWS:
            return None
        return self.federation.actors.in_a_worker(_on_all_rows, self.settings, function)


def _paired_scores(
    actors: "SiteActors",
    model: Model,
    n_classes: int,
    max_queries: int | None,
) -> PairedScores | None:
    """What `score_federation` gives. Each site sends only the rows that are near a query."""
    held_out = actors.each(lambda site: sample(site.held_out_rows(), max_queries))
    queries = sample(Rows.join(list(held_out)), max_queries)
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
    euclidean = scored(model.scaling_only())
    return PairedScores(learned, euclidean) if learned and euclidean else None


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


def _patient_count(actors: "SiteActors") -> int:
    """The patients of all sites. One who is at several under a shared id counts once."""
    return len(np.unique(np.concatenate(list(actors.each(_patient_keys)))))


def _patient_keys(site: Site) -> Keys:
    return np.unique(np.concatenate([site.current_rows(slot).keys for slot in site.slots]))


def _on_all_rows(
    actors: "SiteActors", settings: Settings, function: Callable[[Cohort, Bools], Any]
) -> Any:
    """The erased rows are gone from the actors, so each reads its file again."""
    parts = [
        actors.at(name, lambda _, file: file.read(settings.schema).cohort, actor.file)
        for name, actor in actors.by_site.items()
    ]
    cohort = Cohort.join(parts)
    remaining = np.concatenate(list(actors.each(_patient_keys)))
    return function(cohort, np.isin(settings.row_keys(cohort), remaining))


def _present(site: Site) -> Cohort:
    return Cohort.of_rows(site.settings.schema, site.all_rows())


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
