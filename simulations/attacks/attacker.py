"""One party's reconstruction attacks. The shadow erasures teach them, and alone decide which is reported."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pateraser_fl.arrays import Bools, Floats
from pateraser_fl.learning.shard import ShardId
from simulations.attacks.features import Features, stacked, with_whole_history, without_shared_noise
from simulations.attacks.own_attacks import Attack, call_attack
from simulations.attacks.reconstruction import Clue, Decoder, Recovery
from simulations.attacks.regression import Regression
from simulations.attacks.server import COLUMN_SUMS
from simulations.attacks.views import View

REGRESSION, WHOLE_HISTORY = "regression", "whole_history"


@dataclass(eq=False)
class Observed:
    """What one party kept of some rounds. Each list but `view_of` has an entry for each view.

    Attributes:
        views: with their arrays only if a researcher's attack will read them.
        special: the results of the attacks that know what the arrays mean.
        view_of: for each erased patient, the position of their view; None if they were in no shard.
    """

    views: list[View] = field(default_factory=list)
    features: list[Features] = field(default_factory=list)
    special: list[dict[str, Clue]] = field(default_factory=list)
    view_of: list[int | None] = field(default_factory=list)

    @property
    def series(self) -> list[tuple[int, ShardId | None]]:
        return [view.series for view in self.views]


class Attacker:
    """Learns from rounds of one request each. Of their (n, d + c) `truth` it reads only the `shadow` rows.

    Attributes:
        names: the attacks that could run; none if the party received nothing.
        best: the one of them that rebuilt most of the shadow patients.
    """

    def __init__(
        self, seen: Observed, truth: Floats, shadow: Bools, decoder: Decoder, own: Mapping[str, Attack]
    ) -> None:
        self._first, self._decoder, self._own = seen, decoder, own
        taught = np.flatnonzero(shadow & np.not_equal(np.array(seen.view_of), np.array(None)))
        self._taught, self._rows = np.array(seen.view_of)[taught].astype(np.int64), truth[taught]
        self._clues = self._special(seen)
        if len(taught) > 1 and any(seen.features):
            matrices = self._matrices(seen)
            shadows = {key: matrix[self._taught] for key, matrix in matrices.items()}
            self._regression = Regression(shadows, decoder.deviations(self._rows), decoder.n_classes)
            estimates = self._regression.predict(matrices, len(seen.views))
            estimates[self._taught] = self._regression.held_out
            self._clues[REGRESSION] = self._as_clues(seen, decoder.mean + estimates * decoder.spread)
        for name in own if len(taught) > 1 else ():
            if not np.isnan(estimates := self._cross_fitted(name)).all():
                self._clues[name] = self._as_clues(seen, estimates)
        self.names = list(self._clues)
        rehearsed = {name: [clues[at] for at in self._taught] for name, clues in self._clues.items()}
        self._scales = {name: decoder.error_scale(rehearsed[name], self._rows) for name in self.names}
        self.best = self.choose(seen, truth, shadow)

    @property
    def arrays(self) -> list[str]:
        """The names of the arrays that the regression reads."""
        return self._regression.arrays if REGRESSION in self.names else []

    def choose(self, seen: Observed, truth: Floats, shadow: Bools) -> str | None:
        """The attack that rebuilds most of the `shadow` patients of those rounds."""

        def share(name: str) -> float:
            clues = self.clues(seen, name)
            return self._decoder.share(
                [clues[at] for at in np.flatnonzero(shadow)], self._scales[name], truth[shadow]
            )

        return max(self.names, key=share, default=None)

    def clues(self, seen: Observed, name: str) -> list[Clue | None]:
        """That attack's result for each erased patient."""
        if seen is self._first:
            by_view = self._clues[name]
        elif name == REGRESSION:
            estimates = self._regression.predict(self._matrices(seen), len(seen.views))
            by_view = self._as_clues(seen, self._decoder.mean + estimates * self._decoder.spread)
        elif name in self._own:
            by_view = self._as_clues(seen, self._call(name, np.arange(len(self._taught)), seen.views))
        else:
            by_view = self._special(seen).get(name, [None] * len(seen.views))
        return [None if at is None else by_view[at] for at in seen.view_of]

    def recovery(self, seen: Observed, truth: Floats, scored: Bools, name: str) -> Recovery:
        """That attack's score on the `scored` patients."""
        clues = self.clues(seen, name)
        chosen = [clues[at] for at in np.flatnonzero(scored)]
        result = self._decoder.recovery(name, chosen, self._scales[name], truth[scored])
        return replace(result, arrays=tuple(self.arrays)) if name == REGRESSION else result

    def _matrices(self, seen: Observed) -> Features:
        return with_whole_history(stacked(seen.features), seen.series)

    def _special(self, seen: Observed) -> dict[str, list[Clue | None]]:
        names = dict.fromkeys(name for found in seen.special for name in found)
        clues = {name: [found.get(name) for found in seen.special] for name in names}
        if sums := {at: clue for at, clue in enumerate(clues.get(COLUMN_SUMS, ())) if clue}:
            values = np.array([clue.values for clue in sums.values()])
            cleaned = without_shared_noise(values, [seen.views[at].series for at in sums])
            by_view = {at: Clue(row, sums[at].others) for at, row in zip(sums, cleaned, strict=True)}
            clues[WHOLE_HISTORY] = [by_view.get(at) for at in range(len(seen.views))]
        return clues

    def _as_clues(self, seen: Observed, estimates: Floats) -> list[Clue | None]:
        """From estimates of the mean of the rows that left in each view."""
        mean = self._decoder.mean
        return [
            Clue(mean + view.requests * (row - mean), view.requests - 1)
            for view, row in zip(seen.views, estimates, strict=True)
        ]

    def _cross_fitted(self, name: str) -> Floats:
        """A researcher's estimates for the first rounds. No call gets a row that it must estimate."""
        views, everyone = self._first.views, np.arange(len(self._taught))
        estimates = np.full((len(views), self._rows.shape[1]), np.nan)
        calls = [(everyone, np.setdiff1d(np.arange(len(views)), self._taught))]
        calls += [(np.delete(everyone, part), self._taught[part]) for part in np.array_split(everyone, 4)]
        for taught, asked in calls:
            if len(asked):
                estimates[asked] = self._call(name, taught, [views[at] for at in asked])
        return estimates

    def _call(self, name: str, taught: np.ndarray, views: list[View]) -> Floats:
        shadows = [self._first.views[at] for at in self._taught[taught]]
        return call_attack(name, self._own[name], shadows, self._rows[taught], views)
