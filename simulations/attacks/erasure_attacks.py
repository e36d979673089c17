"""What an erasure reveals: the outsider's and the server's attacks on the audited federation itself.

The attackers know the rows of half of its patients. Erasures of those, the shadow erasures, alternate with
erasures of the others, on whom alone the attacks are scored. The held-out patients are halved too: into the
attackers' picture of the population, and the strangers whom the outsider must tell from the erased.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pateraser_fl.arrays import Bools, Floats
from pateraser_fl.cli.shell import progress
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import InputError
from pateraser_fl.learning.hashing import draw
from pateraser_fl.settings import Settings
from simulations.attacks.attacker import Attacker, Observed
from simulations.attacks.features import layer_widths, view_features
from simulations.attacks.influence import Influence, Movement, smoothed_rocs, smoothed_weights
from simulations.attacks.outsider import Candidates, outsider_roc, round_candidates, with_likeness
from simulations.attacks.own_attacks import Attack
from simulations.attacks.population import Population, one_row_each
from simulations.attacks.reconstruction import Clue, Decoder, Recovery
from simulations.attacks.roc import Roc
from simulations.attacks.rounds import AttackedFederation, ErasureRound
from simulations.attacks.server import SMOOTHING, CuriousServer
from simulations.attacks.smoothing import Step
from simulations.attacks.views import PARTIES, Party, View

FEWEST_PATIENTS = 80  # a quarter of these are shadow patients, and a regression needs about twenty
_FEWEST_ROUNDS = 10  # intervals resample whole rounds
_WANTED_HELD_OUT = 200  # half for the attackers to know, and half as strangers
_SMALL_SHARE = 0.1  # the smallest sites are those that together hold this share of the patients
_UNEQUAL = 2  # times their size that the largest must have, for them to be measured apart


@dataclass(frozen=True, eq=False)
class Exposure:
    """What rounds of `batch` requests revealed. A reconstruction is None where none could be tried.

    Attributes:
        clients_per_request: the clients contacted, for each request.
        outsider: membership, from the models before and after.
        outsider_with_every_model: the same from the whole series of models.
        server, history, outsider_rebuilds: reconstruction from the messages, from the server's memory before
            and after, and from the two models; each by the attack that did best on the shadow erasures.
        attempts: by party, every attack's result; only for single requests.
    """

    batch: int
    rounds: int
    clients_per_request: float
    outsider: Roc
    outsider_with_every_model: Roc
    server: Recovery | None
    history: Recovery | None
    outsider_rebuilds: Recovery | None
    attempts: Mapping[Party, tuple[Recovery, ...]]


@dataclass(frozen=True, eq=False)
class SmallSites:
    """Single erasures at the `sites` smallest sites, none of which has more than `patients`."""

    sites: int
    patients: int
    exposure: Exposure


@dataclass(eq=False)
class _Rounds:
    """What the parties saw, and for each round its candidates, its rows and whether it was a shadow.

    `steps` has an entry for each of the server's views that the smoothing attack can read, by its position.
    """

    seen: dict[Party, Observed] = field(default_factory=lambda: {party: Observed() for party in PARTIES})
    candidates: list[Candidates] = field(default_factory=list)
    rows: list[Floats] = field(default_factory=list)
    is_shadow: list[bool] = field(default_factory=list)
    steps: dict[int, Step] = field(default_factory=dict)
    scored_clients: int = 0

    @property
    def movements(self) -> list[Movement]:
        return [one.movement for one in self.candidates]

    @property
    def shadow(self) -> Bools:
        return np.repeat(self.is_shadow, len(self.rows[0]))


def with_enough_held_out(cohort: Cohort, settings: Settings) -> Settings:
    """The settings, with up to half of a small cohort held out, so that the attackers know a population."""
    patients = len(np.unique(settings.row_keys(cohort)))
    if patients < FEWEST_PATIENTS:
        raise InputError(f"The audit needs {FEWEST_PATIENTS} patients and there are {patients}; give more.")
    share = max(settings.test_share or 0.2, min(round(_WANTED_HELD_OUT / patients, 2), 0.5))
    return replace(settings.with_sites(cohort), test_share=share)


class ErasureAttacks:
    """Trains the audited federation. `measure` erases and attacks, also with a researcher's `own` attacks."""

    def __init__(
        self, cohort: Cohort, settings: Settings, erasures: int, own: Mapping[str, Attack] | None = None
    ) -> None:
        self.settings, self.erasures, self.own = with_enough_held_out(cohort, settings), erasures, own or {}
        target = self.target = AttackedFederation(cohort, self.settings)
        self._random = np.random.default_rng(settings.seed)
        theirs = draw(target.held_out.keys, "attacker") < 0.5
        if theirs.all() or not theirs.any():
            raise InputError(
                "Too few patients are held out for the attackers to know some; raise --test-share."
            )
        self.strangers = one_row_each(target.held_out.take(~theirs))
        self.known = Population.of(target.held_out.take(theirs), self.settings)
        self.decoder = Decoder(self.known, settings.schema)
        self.server = CuriousServer(self.known, self.decoder, settings.method, target.task)
        self._influence = Influence(self.known, target.model)
        self.largest_batch, self._widths = target.largest_batch, layer_widths(target.model)
        self.shadow_erasures = min(erasures, int(target.shadow.sum()))

    def measure(self, batch: int = 1) -> Exposure:
        """Erase about `erasures` random patients, `batch` a round and in at least ten rounds."""
        if batch == 1:
            return self._exposure(self._single, self._single)
        count = max(-(-self.erasures // batch), _FEWEST_ROUNDS)
        rounds = self._observe(batch, count, count, ~self.target.shadow, self._arrays_read())
        return self._exposure(rounds, rounds)

    def small_sites(self) -> SmallSites | None:
        """The same for single requests at the smallest sites; None if the sites are much of a size."""
        patients = self.target.patients
        _, site, sizes = np.unique(patients.sites.astype(str), return_inverse=True, return_counts=True)
        order = np.argsort(sizes, kind="stable")
        small = order[: max(np.count_nonzero(sizes[order].cumsum() <= _SMALL_SHARE * len(patients)), 1)]
        among = np.isin(site, small) & ~self.target.shadow
        if sizes.max() < _UNEQUAL * sizes[small].max() or among.sum() < _FEWEST_ROUNDS:
            return None
        count = min(max(self.erasures // 2, _FEWEST_ROUNDS), int(among.sum()))
        rounds = self._observe(1, 0, count, among, self._arrays_read())
        self._smooth_models(rounds, self._single)
        return SmallSites(len(small), int(sizes[small].max()), self._exposure(self._single, rounds))

    @cached_property
    def _single(self) -> _Rounds:
        rounds = self._observe(1, self.shadow_erasures, self.erasures, ~self.target.shadow, {})
        self._smooth_models(rounds, rounds)
        return rounds

    def _smooth_models(self, rounds: _Rounds, taught: _Rounds) -> None:
        """Add the outsider's smoothing attack to rounds of single requests."""
        known = self.known.rows
        pulls = self._influence.pulls(known.features, known.labels)
        weights = smoothed_weights(taught.movements, taught.shadow, rounds.movements, pulls)
        if weights is not None:
            clues = self.decoder.likeliest(weights, known)
            for special, clue in zip(rounds.seen["outsider"].special, clues, strict=True):
                special[SMOOTHING] = clue

    @cached_property
    def _attackers(self) -> dict[Party, Attacker]:
        single = self._single
        taught = np.where(single.shadow[:, None], np.vstack(single.rows), np.nan)
        return {
            party: Attacker(seen, taught, single.shadow, self.decoder, self.own)
            for party, seen in single.seen.items()
        }

    def _arrays_read(self) -> dict[Party, list[str]]:
        return {party: attacker.arrays for party, attacker in self._attackers.items()}

    def _exposure(self, shadows: _Rounds, real: _Rounds) -> Exposure:
        truth, scored, single = np.vstack(real.rows), ~real.shadow, real is self._single
        attempts: dict[Party, tuple[Recovery, ...]] = {}
        reported: list[Recovery | None] = []
        for party, attacker in self._attackers.items():
            seen, best = real.seen[party], attacker.best
            if shadows is not self._single:
                best = attacker.choose(seen, truth, real.shadow)
            names = [name for name in attacker.names if single or name == best]
            attempts[party] = tuple(attacker.recovery(seen, truth, scored, name) for name in names)
            reported.append(next((one for one in attempts[party] if one.attack == best), None))
        server, history, outsider = reported
        roc = outsider_roc(self._candidates(shadows, True), self._candidates(real, False), self.settings.seed)
        rehearsed = smoothed_rocs(shadows.movements, np.array(shadows.is_shadow))
        best_way = np.argmax([one.auc for one in rehearsed])
        smoothed = smoothed_rocs(real.movements, ~np.array(real.is_shadow))[best_way]
        return Exposure(
            len(real.rows[0]),
            real.is_shadow.count(False),
            real.scored_clients / int(scored.sum()),
            roc,
            smoothed,
            server,
            history,
            outsider,
            attempts if single else {},
        )

    def _candidates(self, rounds: _Rounds, shadow: bool) -> list[Candidates]:
        """Those of the shadow or the scored rounds, with their likeness to the outsider's rebuilt row."""
        attacker, batch = self._attackers["outsider"], len(rounds.rows[0])
        clues: list[Clue | None] = [None] * len(rounds.rows)
        if attacker.best is not None:
            clues = attacker.clues(rounds.seen["outsider"], attacker.best)[::batch]
        return [
            with_likeness(candidates, clue, self.decoder)
            for candidates, clue, is_shadow in zip(rounds.candidates, clues, rounds.is_shadow, strict=True)
            if is_shadow == shadow
        ]

    def _observe(
        self, batch: int, n_shadow: int, n_scored: int, among: Bools, read: Mapping[Party, list[str]]
    ) -> _Rounds:
        """Shadow rounds spread evenly among scored ones, so that a model's drift favours neither."""
        rounds, total = _Rounds(), n_shadow + n_scored
        with progress(f"Erasing and attacking, {batch} a round", total) as advance:
            for number in range(total):
                is_shadow = (number + 1) * n_shadow // total > number * n_shadow // total
                one = self.target.erase(self.target.shadow if is_shadow else among, batch)
                strangers = self.known.rows if is_shadow else self.strangers
                rounds.candidates.append(round_candidates(one, strangers, self._influence, self._random))
                rounds.rows.append(self.decoder.truth(one.erased))
                rounds.is_shadow.append(is_shadow)
                rounds.scored_clients += 0 if is_shadow else one.clients
                self._record(one, rounds, read)
                advance(1)
        if rounds.steps:
            evidence = self.server.weigher.smoothed(list(rounds.steps.values()))
            for at, clue in zip(rounds.steps, self.server.likeliest(evidence), strict=True):
                rounds.seen["server"].special[at][SMOOTHING] = clue
        return rounds

    def _record(self, one: ErasureRound, rounds: _Rounds, read: Mapping[Party, list[str]]) -> None:
        """Features are made of the arrays that a party will `read`; of all, where that is not known yet."""
        seen = rounds.seen

        def keep(view: View, special: dict[str, Clue]) -> int:
            observed, names = seen[view.party], read.get(view.party, view.after)
            wanted = replace(view, after={name: view.after[name] for name in names if name in view.after})
            observed.views.append(view if self.own else replace(view, before={}, after={}))
            observed.features.append(view_features(wanted, self.target.task.n_columns, self._widths))
            observed.special.append(special)
            return len(observed.views) - 1

        if one.first:
            self.server.start_again()
        view_of: dict[int, int] = {}
        for view in one.views:
            position = keep(view.messages, self.server.clues(view))
            view_of = dict.fromkeys(view.positions, position) | view_of
            if (step := self.server.step(view)) is not None:
                rounds.steps[position] = step
        seen["server"].view_of += [view_of.get(at) for at in range(len(one.erased))]
        for whole in (one.history, one.outsider):
            at = keep(whole, {}) if whole.before or whole.after else None
            seen[whole.party].view_of += [at] * len(one.erased)
