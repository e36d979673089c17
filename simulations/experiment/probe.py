"""The patients on whom models are compared, and all that is measured of a single model."""

from contextlib import suppress
from functools import cached_property
from typing import TypeAlias

import numpy as np

from pateraser_fl import Cohort, Model, Rows, TrainingError, score
from pateraser_fl.arrays import Bools, Floats, Ints, Keys
from pateraser_fl.neighbours import nearest
from pateraser_fl.scoring import auroc, voters_for
from simulations.cohorts.planted import Classifier
from simulations.experiment.intervals import mean_of
from simulations.experiment.measures import query_limit, sample
from simulations.experiment.scheduler import Timeline
from simulations.experiment.shared_work import array_digest, cohort_digest, once
from simulations.unlearning.further import train_further
from simulations.unlearning.learner import ProxyEncoder

Figures: TypeAlias = dict[str, float | None]

_NEIGHBOURS = 10
FEW_ROWS = 500
"""Of a set, for a measure that is costly or taken often. A share of them is good to about two points."""
_PRIOR_VOTES = 0.5
"""For each class, so that a class without a vote has a finite loss."""
_FEWEST_PEERS = 20
"""With fewer held-out rows like the forgotten ones, membership is told from all held-out rows."""
_RELEARNING_STEPS = 10
_HINT_ROWS = 8
_LESSON_ROWS = 128
"""Relearning repeats one batch, with few forgotten rows: from many, any model learns them at once."""


class Probe:
    """The sets of patients of one trial, and the measures of a model on them.

    Args:
        timeline: played to its end.
        at_first: the rows of its cohort that were present for the original model.
        max_queries: the user's limit on the rows of each set that are scored.

    Attributes:
        forget, retain: the training rows that left, and those that stayed.
        test: the held-out rows that stayed.
        remaining: the rows of `retain` as a cohort.
    """

    def __init__(self, timeline: Timeline, at_first: Bools, max_queries: int | None) -> None:
        cohort = timeline.cohort
        stays = timeline.present
        self.settings = timeline.settings
        self._cohort = cohort
        self._plant = timeline.plant
        self._queries = query_limit(max_queries)
        self._keys = self.settings.row_keys(cohort)

        training = self.settings.trains_on(self._keys)
        held_out = self.settings.scores_on(self._keys)
        left = at_first & ~stays
        matching = np.zeros_like(stays) if timeline.matching is None else timeline.matching
        retain = training & stays
        test = held_out & stays
        peers = held_out & (left | matching)
        sets = {
            "forget": training & left,
            "retain": retain,
            "test": test,
            "matching": test & matching,
            "staying": test & ~matching & np.isin(cohort.labels, cohort.labels[retain]),
            "peers": peers if peers.sum() >= _FEWEST_PEERS else test,
        }
        by_key = np.argsort(self._keys, kind="stable")
        self._places = {name: by_key[chosen[by_key]] for name, chosen in sets.items()}
        self._first_voters = np.flatnonzero(training & at_first)

        self.remaining = cohort.take(retain)
        self.forget = self._rows(self._places["forget"])
        self.retain = self._rows(self._places["retain"])
        self.test = self._rows(self._places["test"])

    def scored_cohort(self) -> Cohort:
        """The retained rows, with those of `test` that are scored."""
        places = [self._places["retain"], self._places["test"][: self._queries]]
        return self._cohort.take(np.sort(np.concatenate(places)))

    def figures(self, model: Model, limit: int | None = None) -> Figures:
        """Every measure of the model, on at most `limit` rows of each set. Trials share the result."""
        limit = min(limit or self._queries, self._queries)

        def measure() -> Figures:
            figures = self.predictions(model, limit=limit)
            if not self.settings.schema.time:
                figures["probe"] = self._probe(model, limit)
                if isinstance(model.encoder, ProxyEncoder):
                    figures["relearning"] = self._relearning(model, limit)
            return figures

        return once(lambda: ("figures", model.sha256, self._digest, limit), measure)

    def original_figures(self, model: Model) -> Figures:
        """`figures` before the first request, when the forgotten patients still voted."""
        if hasattr(model.encoder, "probabilities"):
            return self.figures(model)
        return self.figures(model) | self.predictions(model, self._rows(self._first_voters))

    def predictions(
        self, model: Model, voters: Rows | None = None, limit: int | None = None, *only: str
    ) -> Figures:
        """Accuracy and AUROC on each set of patients, membership, and the planted signal.

        With a time to event, there is only the concordance, in the AUROC's place, and a canary.

        Args:
            voters: for a model without class probabilities; by default the retained rows.
            *only: the names of the sets to score, if not all.
        """
        limit = limit or self._queries
        voters = voters or self.retain
        sets = {name: self._places[name][:limit] for name in only or self._places}
        classify = self._classifier(model, voters)
        figures: Figures = {}
        if self._plant:
            figures["plant"] = self._plant.strength(model, sample(self.test, limit), classify)
        if self.settings.schema.time:
            for name, places in sets.items():
                scores = score(model, voters, self._rows(places), 2) if name != "peers" else None
                figures[f"{name}_auroc"] = scores.auroc if scores else None
            return {name: value for name, value in figures.items() if value is not None}

        # All sets in one search, so that one index is built.
        asked = np.unique(np.concatenate(list(sets.values())))
        answers = classify(self._cohort.features[asked], self._keys[asked])
        losses = {}
        for name, places in sets.items():
            chances = answers[asked.searchsorted(places)]
            labels = self._cohort.labels[places]
            losses[name] = -np.log(_of_own_class(chances, labels).clip(np.finfo(float).tiny))
            if len(places) and name != "peers":
                figures |= {
                    f"{name}_{key}": one for key, one in class_scores(chances, labels).items()
                }
        if not only:
            figures["membership"] = float((losses["forget"] < losses["retain"].mean()).mean())
            candidates = np.concatenate([losses["forget"], losses["peers"]])
            was_member = np.arange(len(candidates)) < len(losses["forget"])
            figures["membership_auc"] = auroc(-candidates, was_member)
        return figures

    def shared_neighbours(self, model: Model, other: Model) -> float:
        """The share of held-out patients' nearest retained rows that the other model finds too."""
        found = self._neighbours(model)
        wanted = self._neighbours(other)
        shared = (found[:, :, None] == wanted[:, None, :]).any(axis=2)
        return float(shared[found >= 0].mean())

    def _neighbours(self, model: Model) -> Ints:
        def search() -> Ints:
            queries = self.test.features[: min(self._queries, FEW_ROWS)]
            gallery = model.transform(self.retain.features)
            return nearest(gallery, model.transform(queries), _NEIGHBOURS)[0]

        return once(lambda: ("neighbours", model.sha256, self._digest), search)

    def _classifier(self, model: Model, voters: Rows) -> Classifier:
        """The encoder's class probabilities or, if it has none, the vote of the nearest `voters`."""
        probabilities = getattr(model.encoder, "probabilities", None)
        if probabilities is not None:
            return lambda features, _: probabilities(model.standardise(features))
        return self._vote(model, voters)

    def _vote(self, model: Model, voters: Rows) -> Classifier:
        gallery = model.transform(voters.features)
        classes = np.arange(len(self.settings.schema.classes))

        def vote(features: Floats, keys: Keys) -> Floats:
            points = model.transform(features)
            count = voters_for(len(gallery))
            found, _ = nearest(gallery, points, count, patients=(voters.keys, keys))
            labels = np.where(found < 0, -1, voters.labels[found])
            votes = (labels[:, :, None] == classes).sum(axis=1) + _PRIOR_VOTES
            return votes / votes.sum(axis=1, keepdims=True)

        return vote

    def _probe(self, model: Model, limit: int) -> float:
        """The votes that forgotten rows get for their own class, if the other forgotten rows vote too.

        It reads the embedding, and so passes over whatever was done to an output layer.
        """
        voters = Rows.join([sample(self.forget, limit), sample(self.retain, limit)])
        asked = sample(self.forget, min(limit, FEW_ROWS))
        chances = self._vote(model, voters)(asked.features, asked.keys)
        return float(_of_own_class(chances, asked.labels).mean())

    def _relearning(self, model: Model, limit: int) -> float:
        """The mean accuracy on the forgotten rows over some steps of training on a few of them."""
        forget = sample(self.forget, min(limit, FEW_ROWS))
        hint = sample(forget, _HINT_ROWS)
        lesson = Rows.join([hint, sample(self.retain, _LESSON_ROWS - len(hint))])
        total = 0.0
        with suppress(TrainingError):  # a model that diverges has relearned no more
            for _ in range(_RELEARNING_STEPS):
                model = train_further(model, lesson)
                chances = self._classifier(model, self.retain)(forget.features, forget.keys)
                total += _accuracy(chances, forget.labels)
        return total / _RELEARNING_STEPS

    def _rows(self, places: Ints) -> Rows:
        return Rows.ordered(**self._cohort.arrays, keys=self._keys, among=places)

    @cached_property
    def _digest(self) -> tuple[object, ...]:
        """Equal for two probes that give every model the same figures."""
        places = array_digest(self._keys, *self._places.values())
        return cohort_digest(self._cohort), places, self._plant, self._queries


def class_scores(chances: Floats, labels: Ints) -> Figures:
    """The accuracy of (n, classes) probabilities, and the mean AUROC of each class against the rest."""
    aurocs = (auroc(column, labels == label) for label, column in enumerate(chances.T))
    return {"accuracy": _accuracy(chances, labels), "auroc": mean_of(aurocs)}


def _of_own_class(chances: Floats, labels: Ints) -> Floats:
    return chances[np.arange(len(labels)), labels]


def _accuracy(chances: Floats, labels: Ints) -> float:
    return float((chances.argmax(axis=1) == labels).mean())
