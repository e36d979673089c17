"""What a curious server can work out from one shard's updates before and after an erasure.

Each attack gives a raw estimate of an erased row, followed by its class as 0/1 indicators.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from pateraser_fl import Exact, Method, Rows, Task, Update
from pateraser_fl.arrays import Floats
from pateraser_fl.learning.model import standardise
from simulations.attacks.population import Population, squared_distances
from simulations.attacks.reconstruction import Clue, Decoder
from simulations.attacks.rounds import ShardRound
from simulations.attacks.smoothing import Step, SumsReader, level_of
from simulations.attacks.views import View
from simulations.attacks.wiener import without_shared_noise

COLUMN_SUMS = "count_times_centre"
SMOOTHING = "smoothing"
_GRID = 48  # quantiles of a column that are tried as the anchor's value
_BEAM = 4  # hypotheses kept, since each erasure doubles their number
_BANDWIDTH = 0.1  # spreads within which a known patient makes a value plausible
_FLOOR = 1e-4  # so that one odd value cannot rule a hypothesis out
_SHARP_SPAN = 1e-3  # below this, a direction of the scatter holds no patient


def is_maskable(method: Method, task: Task) -> bool:
    """Whether the method's updates are made from the sums that a mask hides, at any level."""
    return isinstance(method, Exact) and "mask" in method.update_shapes(task)


class CuriousServer:
    """A server that follows the protocol, but keeps every update and attacks it.

    Attributes:
        reader: None unless the method `is_maskable`.
        reads_sums, reads_scatter: whether the updates hold what `count_times_centre` and `presence` need.
    """

    def __init__(
        self,
        known: Population,
        decoder: Decoder,
        method: Method,
        task: Task,
    ) -> None:
        self._known = known
        self._decoder = decoder
        self._task = task
        self.reader = None
        if isinstance(method, Exact) and is_maskable(method, task):
            self.reader = SumsReader(method, task, known.rows)

        line = (task.n_columns,)
        shapes = method.update_shapes(task).items()
        sums = {"class_counts": (task.n_classes,), "observed": line, "centre": line}
        scatter = {"scatter": line + line, "centre": line, "spread": line}
        self.reads_sums = bool(self.reader) or shapes >= sums.items()
        self.reads_scatter = bool(self.reader) or shapes >= scatter.items()

        levels = np.linspace(0, 1, _GRID)
        self._grid = np.quantile(
            known.points,
            levels,
            axis=0,
            method="nearest",
        ).T
        self._anchors: dict[Hashable, Floats] = {}

    def clues(self, shard: ShardRound) -> dict[str, Clue]:
        """The result of each attack that needs no later round, by name."""
        before, after, view, _ = shard
        if before is None or not self.reads_sums:
            return {}
        sums = self.count_times_centre(before, after, view.requests)
        gap = None
        if after and self.reads_scatter and not self.reader:
            gap = rank_one_gap(before, after)
        if gap is None:
            self._anchors.pop(view.series, None)
            return {COLUMN_SUMS: sums}
        row = self._beside_anchor(view.series, gap)
        values = np.append(row, sums.values[len(row) :])
        return {COLUMN_SUMS: sums, "rank_one": Clue(values, sums.others)}

    def step(self, shard: ShardRound) -> Step | None:
        """What the smoothing attack keeps of a round; None where it does not apply."""
        before, after, view, _ = shard
        if not (self.reader and before and after):
            return None
        change = self.reader.of_update(before) - self.reader.of_update(after)
        return Step(view.series, change, level_of(after), view.requests)

    def add_history_clues(
        self,
        clues: dict[str, dict[int, Clue]],
        views: Sequence[View],
        steps: dict[int, Step],
    ) -> None:
        """Add the attacks that read a whole series. Clues and steps are by the position of their view."""
        if self.reader and steps:
            weigher = self.reader.weigher
            weights = weigher.weights(weigher.smoothed(list(steps.values())))
            guesses = self._decoder.likeliest(weights, self.reader.known)
            clues[SMOOTHING] = dict(zip(steps, guesses, strict=True))
        sums = clues.get(COLUMN_SUMS)
        if sums:
            values = np.array([clue.values for clue in sums.values()])
            cleaned = without_shared_noise(values, [views[at].series for at in sums])
            clues["whole_history"] = {
                at: Clue(row, sums[at].others) for at, row in zip(sums, cleaned, strict=True)
            }

    def count_times_centre(
        self,
        before: Update,
        after: Update | None,
        requests: int,
    ) -> Clue:
        """Each column's sum, before less after, is the sum of the `requests` rows that left.

        Without an `after`, that is the sum of the whole shard.
        """
        weight = before.class_counts.sum()
        with np.errstate(over="ignore", invalid="ignore"):
            change = self._deviations(before)
            if after:
                change -= self._deviations(after)
                weight -= after.class_counts.sum()
        change = np.nan_to_num(change)
        if self.reader:
            is_exact = weight > 0 and not level_of(before)
        else:
            is_exact = weight >= requests and weight == round(weight)  # noisy counts are not whole
        patients = requests
        if is_exact:
            if after is None:
                patients = max(round(weight), requests)
            change *= patients / weight
        return Clue(self._decoder.mean + change, patients - 1)

    def presence(
        self,
        update: Update,
        patients: int,
        candidates: Rows,
    ) -> Floats:
        """From the update of that many patients, a score for each candidate: high if the shard holds them.

        Masked sums give a likelihood ratio. Otherwise it compares a Gaussian with the shard's centre and
        scatter against the population's: with fewer patients than columns, any other row sticks out.
        """
        if self.reader:
            weigher = self.reader.weigher
            evidence = weigher.among(self.reader.of_update(update)[None], patients, level_of(update))
            return weigher.scores(evidence, self.reader.of_rows(candidates)).ravel()

        width = self._task.n_columns
        span = np.zeros((width, width))
        for matrix in (update.scatter, *update.extra.values()):
            if matrix.shape == span.shape:
                values, vectors = np.linalg.eigh(matrix)
                sizes = abs(values)
                span += (vectors * sizes) @ vectors.T / (sizes.mean() or 1.0)
        blur = _SHARP_SPAN if np.linalg.matrix_rank(span, _SHARP_SPAN) < width else 1.0
        span = (span + blur * np.eye(width)) / (span.trace() / width + blur)
        spread = np.where(update.spread > 0, update.spread, self._known.spread)
        points = standardise(candidates.features, update.centre, spread)
        return self._known.distances(candidates) - squared_distances(points, span)

    def _deviations(self, update: Update) -> Floats:
        """(d + c,) the sum over a shard's rows of how far each is from the population's mean."""
        centre, shares = np.split(self._decoder.mean, [self._task.n_columns])
        count = update.class_counts.sum()
        if self.reader:
            scale = self._task.scale
            sums = update.arrays["column_sums"][: len(centre)]
            columns = sums * scale.spread + count * (scale.centre - centre)
        else:
            columns = update.observed * (update.centre - centre)
        return np.append(columns, update.class_counts - count * shares)

    def _beside_anchor(self, series: Hashable, gap: Floats) -> Floats:
        """The row of the patient at ±`gap` from the shard's anchor.

        The anchor is unknown, but each erasure narrows it down, since anchor ± gap must be a plausible
        patient. A hypothesis on the signs so far is a (d, grid) table of log weights for the anchor's values.
        """
        grid = self._grid
        offsets = np.array([gap, -gap]) / self._known.spread
        places = grid + offsets[..., None]
        distance = (places[..., None] - grid[:, None]) / _BANDWIDTH
        density = np.exp(-(distance**2) / 2).mean(axis=-1)
        plausible = np.log(density + _FLOOR)

        hypotheses = self._anchors.get(series, np.zeros((1, *grid.shape)))
        hypotheses = np.concatenate(hypotheses[:, None] + plausible)
        weights = np.logaddexp.reduce(hypotheses, axis=2).sum(axis=1)
        order = np.argsort(-weights, kind="stable")
        self._anchors[series] = hypotheses[order[:_BEAM]]

        # The grid repeats a common value, so the weight of a value is that of all its copies.
        copies = (grid[..., None] == grid[:, None]).sum(axis=-1)
        best = np.argmax(hypotheses[order[0]] + np.log(copies), axis=1)
        point = places[order[0] % 2, range(len(gap)), best]
        return self._known.centre + self._known.spread * point


def rank_one_gap(before: Update, after: Update) -> Floats | None:
    """±(row − anchor) in raw units, if R_k changed by that one outer product, as under Eq. 6-7."""
    if len(before.scatter) < 2:
        return None
    values, vectors = np.linalg.eigh(before.scatter - after.scatter)
    sizes = abs(values)
    second, first = sizes.argsort()[-2:]
    if sizes[second] >= 1e-6 * sizes[first]:
        return None
    return vectors[:, first] * np.sqrt(sizes[first]) * before.spread
