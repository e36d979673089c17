"""What a curious server can work out from one shard's updates before and after an erasure.

Each attack gives a raw estimate of an erased row, followed by its class as 0/1 indicators.
"""

from collections.abc import Hashable

import numpy as np

from pateraser_fl import Exact, Method, Rows, Task, Update
from pateraser_fl.arrays import Floats
from pateraser_fl.learning.model import standardise
from simulations.attacks.attacker import Observed
from simulations.attacks.population import squared_distances
from simulations.attacks.reconstruction import Clue, Decoder
from simulations.attacks.rounds import ShardRound
from simulations.attacks.smoothing import Step, SumsReader, level_of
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
        reads_updates: whether they are masked sums or like those of `paper`. No attack here reads others.
    """

    def __init__(
        self,
        decoder: Decoder,
        method: Method,
        task: Task,
    ) -> None:
        self._known = decoder.known
        self._decoder = decoder
        self._task = task
        self.reader = None
        if isinstance(method, Exact) and is_maskable(method, task):
            self.reader = SumsReader(method, task, self._known.rows)

        line = (task.n_columns,)
        like_paper = {
            "scatter": line + line,
            "class_counts": (task.n_classes,),
            "observed": line,
            "centre": line,
            "spread": line,
        }
        self.reads_updates = (
            bool(self.reader) or method.update_shapes(task).items() >= like_paper.items()
        )

        levels = np.linspace(0, 1, _GRID)
        self._grid = np.quantile(
            self._known.points,
            levels,
            axis=0,
            method="nearest",
        ).T
        self._anchors: dict[Hashable, Floats] = {}

    def add_clues(
        self,
        shard: ShardRound,
        seen: Observed,
        at: int,
    ) -> None:
        """Add to `seen` what needs no later round. The shard's view is `at` that position."""
        before, after, view, _ = shard
        if before is None or not self.reads_updates:
            return
        sums = self.count_times_centre(before, after, view.requests)
        seen.clues[COLUMN_SUMS][at] = sums
        if after is None:
            return
        if self.reader:
            change = self.reader.of_update(before) - self.reader.of_update(after)
            seen.steps[at] = Step(view.series, change, level_of(after), view.requests)
            return
        gap = rank_one_gap(before, after)
        if gap is None:
            self._anchors.pop(view.series, None)
        else:
            row = self._beside_anchor(view.series, gap)
            values = np.append(row, sums.values[len(row) :])
            seen.clues["rank_one"][at] = Clue(values, sums.others)

    def add_history_clues(self, seen: Observed) -> None:
        """Add the attacks that read the whole series."""
        if self.reader and seen.steps:
            weigher = self.reader.weigher
            weights = weigher.weights(weigher.smoothed(list(seen.steps.values())))
            guesses = self._decoder.likeliest(weights, self.reader.known)
            seen.clues[SMOOTHING] = dict(zip(seen.steps, guesses, strict=True))
        sums = seen.clues.get(COLUMN_SUMS)
        if sums:
            values = np.array([clue.values for clue in sums.values()])
            cleaned = without_shared_noise(values, [seen.views[at].series for at in sums])
            seen.clues["whole_history"] = {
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
        patients = requests
        if weight > 0 and not level_of(before):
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
            evidence = weigher.among(
                self.reader.of_update(update)[None], patients, level_of(update)
            )
            return weigher.scores(evidence, self.reader.of_rows(candidates)).ravel()

        width = self._task.n_columns
        values, vectors = np.linalg.eigh(update.scatter)
        sizes = abs(values)
        span = (vectors * sizes) @ vectors.T / (sizes.mean() or 1.0)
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
