"""One party's reconstruction attacks. The shadow erasures teach them, and alone decide which is reported."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from simulations.attacks.features import Features, with_whole_history
from simulations.attacks.own_attacks import Attack, call_attack
from simulations.attacks.reconstruction import Clue, Decoder, Recovery
from simulations.attacks.regression import Regression
from simulations.attacks.smoothing import Step
from simulations.attacks.views import View

NO_VIEW = -1
_REGRESSION = "regression"
_FOLDS = 4  # in which a researcher's attack estimates the shadow erasures


class Observed:
    """What one party kept of a series of rounds.

    Attributes:
        views: with their arrays only if a researcher's attack will read them.
        features: of each view.
        clues: by attack, and then by the position of the view.
        steps: what the server's smoothing keeps of each view, by its position.
        view_of: for each erased patient, the position of their view; `NO_VIEW` if they were in no shard.
    """

    def __init__(self) -> None:
        self.views: list[View] = []
        self.features: list[Features] = []
        self.clues: defaultdict[str, dict[int, Clue]] = defaultdict(dict)
        self.steps: dict[int, Step] = {}
        self.view_of: list[int] = []


class Attacker:
    """Learns from rounds of one request each, and adds its clues to them.

    Args:
        seen: those rounds.
        shadow: which of their patients the attacker knows.
        rows: (shadows, d + c) the rows of those, in the form of a clue. It gets no other patient's.
        own: a researcher's attacks, by name.

    Attributes:
        arrays: the names of those that the regression reads.
        best: the attack that rebuilt most of the shadow patients; "" if the party received nothing.
    """

    def __init__(
        self,
        seen: Observed,
        shadow: Bools,
        rows: Floats,
        decoder: Decoder,
        own: Mapping[str, Attack],
    ) -> None:
        positions = np.array(seen.view_of)[shadow]
        taught = positions[positions != NO_VIEW]
        self._decoder = decoder
        self._shadows = [seen.views[at] for at in taught]
        self._rows = rows[positions != NO_VIEW]
        self._own = {}
        self._regression = None
        self.arrays: tuple[str, ...] = ()

        if len(taught) > 1 and any(seen.features):
            matrices = with_whole_history(seen.features, seen.views)
            shadows = {key: matrix[taught] for key, matrix in matrices.items()}
            self._regression = Regression(
                shadows, decoder.deviations(self._rows), decoder.n_classes
            )
            self.arrays = self._regression.arrays
            estimates = self._regression.predict(matrices, len(seen.views))
            estimates[taught] = self._regression.held_out
            self._add(seen, _REGRESSION, decoder.mean + estimates * decoder.spread)
        if len(taught) > 1:
            for name, attack in own.items():
                estimates = self._cross_fitted(name, attack, seen.views, taught)
                if not np.isnan(estimates).all():
                    self._own[name] = attack
                    self._add(seen, name, estimates)

        self._scales = {
            name: decoder.error_scale(self.clues(seen, name, shadow), rows) for name in seen.clues
        }
        self.best = self.choose(seen, shadow, rows)

    def attack(self, seen: Observed) -> None:
        """Add the clues of what was learned to a further series."""
        if self._regression:
            matrices = with_whole_history(seen.features, seen.views)
            estimates = self._regression.predict(matrices, len(seen.views))
            self._add(seen, _REGRESSION, self._decoder.mean + estimates * self._decoder.spread)
        for name, attack in self._own.items():
            estimates = call_attack(name, attack, self._shadows, self._rows, seen.views)
            self._add(seen, name, estimates)

    def choose(
        self,
        seen: Observed,
        shadow: Bools,
        rows: Floats,
    ) -> str:
        """The attack that best rebuilds the `rows` of a series' `shadow` patients; "" if none could run."""
        recovered = {
            name: self._decoder.recovered(self.clues(seen, name, shadow), scale, rows)
            for name, scale in self._scales.items()
            if name in seen.clues
        }
        return max(recovered, key=recovered.__getitem__, default="")

    def clues(
        self,
        seen: Observed,
        name: str,
        chosen: Bools | slice,
    ) -> list[Clue]:
        """That attack's result for each of the `chosen` patients of that series."""
        by_view = seen.clues.get(name, {})
        positions = np.array(seen.view_of)[chosen]
        return [by_view.get(at, self._decoder.no_clue) for at in positions]

    def recoveries(
        self,
        seen: Observed,
        scored: Bools,
        truth: Floats,
    ) -> dict[str, Recovery]:
        """By name, the score of each attack that ran on a series, on its `scored` patients."""
        found = {
            name: self._decoder.recovery(name, self.clues(seen, name, scored), scale, truth[scored])
            for name, scale in self._scales.items()
            if name in seen.clues
        }
        if self._regression:
            found[_REGRESSION].arrays = self.arrays
        return found

    def _add(
        self,
        seen: Observed,
        name: str,
        estimates: Floats,
    ) -> None:
        """From estimates of the mean of the rows that left in each view."""
        mean = self._decoder.mean
        for at, view in enumerate(seen.views):
            values = mean + view.requests * (estimates[at] - mean)
            seen.clues[name][at] = Clue(values, view.requests - 1)

    def _cross_fitted(
        self,
        name: str,
        attack: Attack,
        views: list[View],
        taught: Ints,
    ) -> Floats:
        """A researcher's estimates for the first series. No call gets a row that it must estimate."""
        estimates = np.full((len(views), self._rows.shape[1]), np.nan)
        scored = np.setdiff1d(range(len(views)), taught)
        for asked in (scored, *np.array_split(taught, _FOLDS)):
            if len(asked):
                given = ~np.isin(taught, asked)
                estimates[asked] = call_attack(
                    name,
                    attack,
                    [views[at] for at in taught[given]],
                    self._rows[given],
                    [views[at] for at in asked],
                )
        return estimates
