"""What did erasing reveal? The outsider's and the server's attacks on the audited federation itself.

The held-out patients are split in two. The attackers know one half, and rehearse on a shadow federation made
of it. The other half are the strangers whom the outsider must tell from the erased.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from pateraser_fl.arrays import Floats
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import InputError, TrainingError
from pateraser_fl.learning.hashing import draw
from pateraser_fl.learning.rows import Rows
from pateraser_fl.settings import Settings
from simulations.attacks.outsider import Lineup, lineup, outsider_roc
from simulations.attacks.population import Population, at_one_site, one_row_each
from simulations.attacks.reconstruction import Decoder, Recovery
from simulations.attacks.roc import Roc
from simulations.attacks.rounds import Bench, ErasureRound
from simulations.attacks.server import ATTACKS, Clue, CuriousServer

DEFAULT_ERASURES = 200
FEWEST_PATIENTS = 80
_FEWEST_ROUNDS = 10
_WANTED_HELD_OUT = 200
_SHADOW_PATIENTS_A_SHARD = 50
_SHADOW_STRANGERS = 0.25


@dataclass(frozen=True, eq=False)
class Exposure:
    """What rounds of `batch` requests revealed.

    Attributes:
        clients_a_request: the clients contacted, for each request.
        outsider: membership, from the models before and after.
        server: reconstruction from the two updates, by the attack that did best in the rehearsal.
    """

    batch: int
    rounds: int
    clients_a_request: float
    outsider: Roc
    server: Recovery


@dataclass(frozen=True, eq=False)
class _Watch:
    """The attackers' notes on some rounds. `clues` has, by attack, an entry for each row of `truth`."""

    lineups: list[Lineup]
    clues: dict[str, list[Clue | None]]
    truth: Floats
    clients: int


def with_enough_held_out(cohort: Cohort, settings: Settings) -> Settings:
    """The settings, with up to half of a small cohort held out, so that the attackers know a population."""
    patients = len(np.unique(settings.row_keys(cohort)))
    if patients < FEWEST_PATIENTS:
        raise InputError(f"The audit needs {FEWEST_PATIENTS} patients and there are {patients}; give more.")
    share = max(settings.test_share or 0.2, min(round(_WANTED_HELD_OUT / patients, 2), 0.5))
    return replace(settings.with_sites(cohort), test_share=share)


class Revelation:
    """Trains the audited federation and the attackers' shadow one. `measure` then erases and attacks."""

    def __init__(self, cohort: Cohort, settings: Settings, erasures: int = DEFAULT_ERASURES) -> None:
        self.settings, self.erasures = with_enough_held_out(cohort, settings), erasures
        self.bench, self._random = Bench(cohort, self.settings), np.random.default_rng(settings.seed)
        theirs = draw(self.bench.held_out.keys, "attacker") < 0.5
        rows, self.strangers = self.bench.held_out.take(theirs), self.bench.held_out.take(~theirs)
        self.known = Population.of(rows, self.settings)
        self.decoder = Decoder(self.known, settings.schema)
        self.server = CuriousServer(self.known, len(settings.schema.classes))

        copy, chosen = at_one_site(rows, self.settings, _SHADOW_PATIENTS_A_SHARD)
        try:
            self._shadow = Bench(copy, replace(chosen, test_share=_SHADOW_STRANGERS))
        except TrainingError as error:
            raise TrainingError(
                f"The {rows.n_patients} held-out patients whom the attacker knows give no shadow model "
                f"({str(error).rstrip('.')}); raise --test-share."
            ) from None
        self.largest_batch = min(self.bench.largest_batch, self._shadow.largest_batch)
        self._rehearsal = self._watch(self._shadow, self._shadow.held_out, 1)
        clues, truth = self._rehearsal.clues, self._rehearsal.truth
        self.scales = {name: self.decoder.error_scale(clues[name], truth) for name in ATTACKS}
        applied = [name for name in ATTACKS if any(clues[name])] or [ATTACKS[0]]
        if len(applied) > 1:
            applied = sorted(applied, key=lambda name: -self._recovery(name, self._rehearsal).values.mean)
        self._attack = applied[0]

    def measure(self, batch: int = 1) -> Exposure:
        """Erase about `erasures` random patients, `batch` a round and in at least ten rounds."""
        shadow = self._rehearsal if batch == 1 else self._watch(self._shadow, self._shadow.held_out, batch)
        real = self._watch(self.bench, self.strangers, batch)
        return Exposure(
            batch,
            len(real.lineups),
            real.clients / len(real.truth),
            outsider_roc(shadow.lineups, real.lineups, self.settings.seed),
            self._recovery(self._attack, real),
        )

    def _recovery(self, attack: str, watch: _Watch) -> Recovery:
        return self.decoder.recovery(attack, watch.clues[attack], self.scales[attack], watch.truth)

    def _watch(self, bench: Bench, strangers: Rows, batch: int) -> _Watch:
        strangers, lineups, truth, clients = one_row_each(strangers), [], [], 0
        clues: dict[str, list[Clue | None]] = {name: [] for name in ATTACKS}
        self.server.start_again()
        for one in bench.rounds(batch, max(-(-self.erasures // batch), _FEWEST_ROUNDS)):
            lineups.append(lineup(one, strangers, self.known, self._random))
            truth.append(self.decoder.truth(one.erased))
            clients += one.clients
            for found in self._clues_by_patient(one):
                for name in ATTACKS:
                    clues[name].append(found.get(name))
        return _Watch(lineups, clues, np.vstack(truth), clients)

    def _clues_by_patient(self, one: ErasureRound) -> Iterable[dict[str, Clue]]:
        if one.first:
            self.server.start_again()
        found: list[dict[str, Clue]] = [{} for _ in range(len(one.erased))]
        for view, patients in zip(one.views, one.homes, strict=True):
            clues = self.server.clues(view)
            for at in patients:
                found[at] = clues | found[at]
        return found
