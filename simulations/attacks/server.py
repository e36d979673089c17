"""What a curious server can work out from one shard's updates before and after an erasure.

Each attack gives a raw estimate of an erased row, followed by its class as 0/1 indicators.
"""

from functools import cached_property
from typing import TypeGuard

import numpy as np

from pateraser_fl.arrays import Floats
from pateraser_fl.learning.model import standardise
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import ShardId, Task
from pateraser_fl.learning.update import Update
from pateraser_fl.methods.exact import Exact
from pateraser_fl.methods.method import Method
from simulations.attacks.population import Population, squared_distances
from simulations.attacks.reconstruction import Clue, Decoder
from simulations.attacks.rounds import ServerView
from simulations.attacks.smoothing import Evidence, Step, SumsReader, Weigher, level_of

COLUMN_SUMS, SMOOTHING = "count_times_centre", "smoothing"
_GRID = 48  # quantiles of a column that are tried as the anchor's value
_BEAM = 4  # hypotheses kept, since each erasure doubles their number
_BANDWIDTH = 0.1  # spreads within which a known patient makes a value plausible
_FLOOR = 1e-4  # so that one odd value cannot rule a hypothesis out
_SHARP_SPAN = 1e-3  # below this, a direction of the scatter holds no patient


def is_maskable(method: Method, task: Task) -> TypeGuard[Exact]:
    """Whether the method's updates are made from the sums of `learning.mask`, at any level."""
    return isinstance(method, Exact) and "mask" in method.update_shapes(task)


class CuriousServer:
    """A server that follows the protocol, but keeps every update and attacks it.

    Attributes:
        reader: None unless the method `is_maskable`.
        reads_sums, reads_scatter: whether the updates hold what `count_times_centre` and `presence` need.
    """

    def __init__(self, known: Population, decoder: Decoder, method: Method, task: Task) -> None:
        self._known = known
        self._decoder = decoder
        self._task = task
        self.reader = SumsReader(method, task, known.rows) if is_maskable(method, task) else None

        line = (task.n_columns,)
        shapes = method.update_shapes(task).items()
        sums = {"class_counts": (task.n_classes,), "observed": line, "centre": line}
        scatter = {"scatter": (*line, *line), "centre": line, "spread": line}
        self.reads_sums = self.reader is not None or shapes >= sums.items()
        self.reads_scatter = self.reader is not None or shapes >= scatter.items()
        self._grid = np.quantile(known.points, np.linspace(0, 1, _GRID), axis=0, method="nearest").T
        self._anchors: dict[ShardId, Floats] = {}

    @cached_property
    def weigher(self) -> Weigher:
        assert self.reader is not None
        return Weigher(self.reader.of_known, self.reader.of_known)

    def start_again(self) -> None:
        """Forget the anchors, as for a new federation."""
        self._anchors.clear()

    def clues(self, view: ServerView) -> dict[str, Clue]:
        """The result of each attack that applies to one round, by name."""
        if view.before is None or not self.reads_sums:
            return {}
        sums = self.count_times_centre(view.before, view.after, view.requests)
        clues = {COLUMN_SUMS: sums}
        if self.reader or not self.reads_scatter or (gap := rank_one_gap(view.before, view.after)) is None:
            self._anchors.pop(view.shard, None)
        else:
            row = self._known.centre + self._known.spread * self._place(view.shard, gap / self._known.spread)
            clues["rank_one"] = Clue(np.concatenate([row, sums.values[len(row) :]]), sums.others)
        return clues

    def step(self, view: ServerView) -> Step | None:
        """What the smoothing attack keeps of a round; None where it does not apply."""
        if self.reader is None or view.before is None or view.after is None:
            return None
        change = self.reader.of_update(view.before) - self.reader.of_update(view.after)
        return Step(view.messages.series, change, level_of(view.after), view.requests)

    def likeliest(self, evidence: Evidence) -> list[Clue]:
        """The smoothing attack's guesses: the known patients, weighed by their likelihood."""
        assert self.reader is not None
        return self._decoder.likeliest(self.weigher.weights(evidence), self.reader.known)

    def count_times_centre(self, before: Update, after: Update | None, requests: int) -> Clue:
        """Each column's sum, before less after, is the sum of the rows that left.

        Without an `after`, that is the sum of the whole shard.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            change = self._deviations(before) - (0.0 if after is None else self._deviations(after))
        weight = before.class_counts.sum() - (0.0 if after is None else after.class_counts.sum())
        if self.reader is None:
            counted = weight >= requests and weight == round(weight)  # noisy counts are not whole
        else:
            counted = weight > 0 and not level_of(before)
        patients = max(round(weight), requests) if counted and after is None else requests
        factor = patients / weight if counted else 1.0
        return Clue(self._decoder.mean + np.nan_to_num(change) * factor, patients - 1)

    def presence(self, update: Update, patients: int, candidates: Rows) -> Floats:
        """From the update of that many patients, a score for each candidate: high if the shard holds them.

        Masked sums give a likelihood ratio. Otherwise it compares a Gaussian with the shard's centre and
        scatter against the population's: with fewer patients than columns, any other row sticks out.
        """
        if self.reader is not None:
            sums = self.reader.of_update(update)[None]
            evidence = self.weigher.among(sums, patients, level_of(update) ** 2)
            return np.asarray(self.weigher.scores(evidence, self.reader.of_rows(candidates))[0])
        features = candidates.features
        known, spread = self._known, np.where(update.spread > 0, update.spread, self._known.spread)
        span = np.zeros_like(update.scatter)
        for matrix in (update.scatter, *update.extra.values()):
            if matrix.shape == span.shape:
                values, vectors = np.linalg.eigh(matrix)
                span += (vectors * np.abs(values)) @ vectors.T / (np.abs(values).mean() or 1.0)
        blur = _SHARP_SPAN if np.linalg.matrix_rank(span, _SHARP_SPAN) < len(span) else 1.0
        span = (span + blur * np.eye(len(span))) / (np.trace(span) / len(span) + blur)
        from_shard = squared_distances(standardise(features, update.centre, spread), span)
        return squared_distances(known.standardise(features), known.covariance) - from_shard

    def _deviations(self, update: Update) -> Floats:
        """(d + c,) the sum over a shard's rows of how far each is from the population's mean."""
        centre, shares = np.split(self._decoder.mean, [self._task.n_columns])
        count = update.class_counts.sum()
        if self.reader is None:
            columns = update.observed * (update.centre - centre)
        else:
            scale = self._task.scale
            sums = update.extra["column_sums"][: len(centre)]
            columns = sums * scale.spread + count * (scale.centre - centre)
        return np.concatenate([columns, update.class_counts - count * shares])

    def _place(self, shard: ShardId, gap: Floats) -> Floats:
        """The patient at ±`gap` from the shard's anchor, in the population's coordinates.

        The anchor is unknown, but each erasure narrows it down, since anchor ± gap must be a plausible
        patient. A hypothesis on the signs so far is a (d, grid) table of log weights for the anchor's values.
        """
        beams = self._anchors.get(shard, np.zeros((1, *self._grid.shape)))
        places = self._grid + np.array([gap, -gap])[..., None]
        distance = (places[..., None] - self._grid[:, None, :]) / _BANDWIDTH
        plausible = np.log(np.exp(-np.square(distance) / 2).mean(axis=-1) + _FLOOR)
        tables = (beams[:, None] + plausible).reshape(-1, *self._grid.shape)
        order = np.argsort(-np.logaddexp.reduce(tables, axis=2).sum(axis=1), kind="stable")
        self._anchors[shard] = tables[order[:_BEAM]]
        # The grid repeats a common value, so the weight of a value is that of all its copies.
        copies = (self._grid[..., None] == self._grid[:, None, :]).sum(axis=-1)
        best = np.argmax(tables[order[0]] + np.log(copies), axis=1)
        return places[order[0] % 2, np.arange(len(gap)), best]


def rank_one_gap(before: Update, after: Update | None) -> Floats | None:
    """±(row − anchor) in raw units, if R_k changed by that one outer product, as under Eq. 6-7."""
    if after is None or len(before.scatter) < 2:
        return None
    values, vectors = np.linalg.eigh(before.scatter - after.scatter)
    second, first = np.argsort(np.abs(values))[-2:]
    if abs(values[second]) >= 1e-6 * abs(values[first]):
        return None
    return vectors[:, first] * np.sqrt(abs(values[first])) * before.spread
