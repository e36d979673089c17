"""What did erasing reveal? The outsider's and the server's attacks on the audited federation itself.

The attackers know the rows of half of its patients. Erasures of those, the shadow erasures, alternate with
erasures of the others, on whom alone the attacks are scored. The held-out patients are halved too: into the
attackers' picture of the population, and the strangers whom the outsider must tell from the erased.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

import numpy as np

from pateraser_fl import Cohort, InputError, Settings
from pateraser_fl.arrays import Bools, Floats
from pateraser_fl.cli.shell import progress
from pateraser_fl.learning.determinism import draw
from pateraser_fl.methods.method import MATRIX_COLUMNS
from simulations.attacks.attacker import NO_VIEW, Attacker, Observed
from simulations.attacks.features import layer_widths, view_features
from simulations.attacks.outsider import Lineups, Outsider, forest_roc, smoothed_roc
from simulations.attacks.own_attacks import Attack
from simulations.attacks.population import Population, one_row_each
from simulations.attacks.reconstruction import Decoder, Recovery
from simulations.attacks.roc import Roc
from simulations.attacks.rounds import AttackedFederation, ErasureRound
from simulations.attacks.server import SMOOTHING, CuriousServer
from simulations.attacks.views import PARTIES, View

_FEWEST_PATIENTS = 80  # a quarter of these are shadow patients, and a regression needs about twenty
_FEWEST_ROUNDS = 10  # intervals resample whole rounds
_FEWEST_STRANGERS = 5  # a round, so that even single erasures give enough non-members for a ROC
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
        attempts: by party, every attack's result.
    """

    batch: int
    rounds: int
    clients_per_request: float
    outsider: Roc
    outsider_with_every_model: Roc
    server: Recovery | None
    history: Recovery | None
    outsider_rebuilds: Recovery | None
    attempts: dict[str, list[Recovery]]


@dataclass(frozen=True, eq=False)
class SmallSites:
    """Single erasures at the `sites` smallest sites, none of which has more than `patients`."""

    sites: int
    patients: int
    revealed: Exposure


class _Series(NamedTuple):
    """Rounds of `batch` erasures, as each party saw them.

    Attributes:
        truth, shadow: each erased patient's row in the form of a clue, and whether the attackers know it.
        clients: how many the scored rounds contacted.
    """

    batch: int
    seen: dict[str, Observed]
    lineups: Lineups
    truth: Floats
    shadow: Bools
    clients: int


def with_enough_held_out(cohort: Cohort, settings: Settings) -> Settings:
    """The settings, with up to half of a small cohort held out, so that the attackers know a population."""
    patients = len(np.unique(settings.row_keys(cohort)))
    if patients < _FEWEST_PATIENTS:
        raise InputError(
            f"The audit needs {_FEWEST_PATIENTS} patients and there are {patients}; give more."
        )
    if cohort.features.shape[1] > MATRIX_COLUMNS:
        raise InputError(
            f"The attacks invert a matrix over all columns, and take at most {MATRIX_COLUMNS:,}; audit "
            "smaller images, or embeddings."
        )
    needed = min(round(_WANTED_HELD_OUT / patients, 2), 0.5)
    share = max(settings.test_share or 0.2, needed)
    return replace(settings.with_sites(cohort), test_share=share, simulated=True)


class ErasureAttacks:
    """Trains the audited federation, and then erases patients from it under attack.

    Args:
        erasures: about how many patients are scored for each figure.
        own: a researcher's attacks, by name.

    Attributes:
        target: that federation.
        known, strangers: the two halves of its held-out patients.

    Example:
        >>> attacks = ErasureAttacks(cohort, settings, erasures=200)  # doctest: +SKIP
        >>> attacks.measure().server.gain  # doctest: +SKIP
    """

    def __init__(
        self,
        cohort: Cohort,
        settings: Settings,
        erasures: int,
        own: Mapping[str, Attack] | None = None,
    ) -> None:
        settings = with_enough_held_out(cohort, settings)
        target = AttackedFederation(cohort, settings)
        theirs = draw(target.held_out.keys, "attacker") < 0.5
        if theirs.all() or not theirs.any():
            raise InputError(
                "Too few patients are held out for the attackers to know some; raise --test-share."
            )
        self.target = target
        self.erasures = erasures
        self.shadow_erasures = min(erasures, int(target.shadow.sum()))
        self.own = own or {}
        self.strangers = one_row_each(target.held_out.take(~theirs))
        self.known = Population(target.held_out.take(theirs), settings)
        self.decoder = Decoder(self.known, settings.schema)
        self.server = CuriousServer(self.decoder, settings.method, target.task)
        self._outsider = Outsider(self.decoder, target.model, target.task.scale)
        self._widths = layer_widths(target.model)
        self._random = np.random.default_rng(settings.seed)
        self._attackers: dict[str, Attacker] = {}
        self._single: _Series | None = None

    def measure(self, batch: int = 1) -> Exposure:
        """Erase random patients, `batch` a round and in at least ten rounds, and score every attack."""
        series = self._teach()
        if batch > 1:
            rounds = max(ceil(self.erasures / batch), _FEWEST_ROUNDS)
            series = self._play(batch, rounds, rounds, ~self.target.shadow)
        return self._score(series, series)

    def small_sites(self) -> SmallSites | None:
        """The same for single requests at the smallest sites; None if the sites are much of a size."""
        sites = self.target.patients.sites.astype(str)
        names, sizes = np.unique(sites, return_counts=True)
        order = np.argsort(sizes, kind="stable")
        n_small = np.count_nonzero(sizes[order].cumsum() <= _SMALL_SHARE * len(sites))
        small = order[: max(n_small, 1)]
        largest_small = int(sizes[small].max())
        among = np.isin(sites, names[small]) & ~self.target.shadow
        if sizes.max() < _UNEQUAL * largest_small or among.sum() < _FEWEST_ROUNDS:
            return None
        rounds = np.clip(self.erasures // 2, _FEWEST_ROUNDS, among.sum())
        taught = self._teach()
        series = self._play(1, 0, rounds, among)
        return SmallSites(len(small), largest_small, self._score(taught, series))

    def _teach(self) -> _Series:
        """Play the series of single requests from which the attackers learn, unless that is done."""
        if self._single is None:
            single = self._play(
                1,
                self.shadow_erasures,
                self.erasures,
                ~self.target.shadow,
            )
            rows = single.truth[single.shadow]
            for party, seen in single.seen.items():
                self._attackers[party] = Attacker(
                    seen,
                    single.shadow,
                    rows,
                    self.decoder,
                    self.own,
                )
            self._single = single
        return self._single

    def _play(
        self,
        batch: int,
        n_shadow: int,
        n_scored: int,
        among: Bools,
    ) -> _Series:
        """Play rounds of erasures, and collect the clues of every attack that is ready.

        The scored patients come from `among`. The shadow rounds are spread evenly between theirs, so that a
        model's drift favours neither.
        """
        seen = {party: Observed() for party in PARTIES}
        entries = []
        clients = 0
        total = n_shadow + n_scored
        with progress(f"Erasing and attacking, {batch} a round", total) as advance:
            for number in range(total):
                is_shadow = (number + 1) * n_shadow // total > number * n_shadow // total
                if is_shadow:
                    played = self.target.erase(self.target.shadow, batch)
                    pool = self.known.rows
                else:
                    played = self.target.erase(among, batch)
                    pool = self.strangers
                    clients += played.clients
                count = min(max(batch, _FEWEST_STRANGERS), len(pool))
                strangers = pool.take(self._random.choice(len(pool), count, replace=False))
                entries.append(self._outsider.line_up(played, strangers, is_shadow))
                self._record(played, seen)
                advance(1)
        lineups = Lineups(*map(np.array, zip(*entries, strict=True)))

        # The attacks that need the whole series.
        self.server.add_history_clues(seen["server"])
        if batch == 1:
            taught = self._single.lineups if self._single else lineups
            clues = self._outsider.likeliest(taught, lineups)
            if clues:
                seen["outsider"].clues[SMOOTHING] = dict(enumerate(clues))
        for party, attacker in self._attackers.items():
            attacker.attack(seen[party])

        truth = lineups.rows[lineups.erased]
        return _Series(
            batch,
            seen,
            lineups,
            truth,
            lineups.shadow.repeat(batch),
            clients,
        )

    def _record(self, played: ErasureRound, seen: dict[str, Observed]) -> None:
        """Add one round to what each party has `seen`."""
        server = seen["server"]
        view_of = np.full(len(played.erased), NO_VIEW)
        for shard in played.shards:
            at = self._keep(shard.messages, server)
            view_of[shard.holds & (view_of == NO_VIEW)] = at
            self.server.add_clues(shard, server, at)
        server.view_of += view_of.tolist()
        for view in (played.history, played.outsider):
            observed = seen[view.party]
            at = self._keep(view, observed) if view.before or view.after else NO_VIEW
            observed.view_of += [at] * view.requests

    def _keep(self, view: View, observed: Observed) -> int:
        """Add a view, and return its position. Once a regression is taught, only its arrays are read."""
        attacker = self._attackers.get(view.party)
        names = attacker.arrays if attacker else view.after
        observed.features.append(
            view_features(
                view,
                names,
                self.target.task.n_columns,
                self._widths,
            )
        )
        if not self.own:
            view = replace(view, before={}, after={})
        observed.views.append(view)
        return len(observed.views) - 1

    def _score(self, taught: _Series, series: _Series) -> Exposure:
        """Choose each party's attack on the shadows of `taught`, and score it on the others of `series`."""
        scored = ~series.shadow
        attempts = {}
        reported = []
        for party, attacker in self._attackers.items():
            best = attacker.choose(taught.seen[party], taught.shadow, taught.truth[taught.shadow])
            recoveries = attacker.recoveries(series.seen[party], scored, series.truth)
            reported.append(recoveries.get(best))
            attempts[party] = list(recoveries.values())

        server, history, outsider = reported
        patients = int(scored.sum())
        return Exposure(
            batch=series.batch,
            rounds=patients // series.batch,
            clients_per_request=series.clients / patients,
            outsider=forest_roc(
                self._with_likeness(taught), self._with_likeness(series), self.target.settings.seed
            ),
            outsider_with_every_model=smoothed_roc(taught.lineups, series.lineups),
            server=server,
            history=history,
            outsider_rebuilds=outsider,
            attempts=attempts,
        )

    def _with_likeness(self, series: _Series) -> Lineups:
        attacker = self._attackers["outsider"]
        first_of_each_round = slice(None, None, series.batch)
        clues = attacker.clues(series.seen["outsider"], attacker.best, first_of_each_round)
        return self._outsider.with_likeness(series.lineups, clues)
