"""The whole audit, and the shorter one whose figures fit in a row of a comparison."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pateraser_fl import Cohort, Federation, InputError, Patient, Settings
from pateraser_fl.methods.registry import require
from simulations.attacks.defences import PrivateDefence, TinyShard, private_defence, tiny_shards
from simulations.attacks.erasure_attacks import (
    ErasureAttacks,
    Exposure,
    SmallSites,
    with_enough_held_out,
)
from simulations.attacks.membership import STAGES, Membership, audit_membership, gravest
from simulations.attacks.one_shard import MaskAudit, audit_mask
from simulations.attacks.own_attacks import load_attacks
from simulations.attacks.population import sample_patients, simulated_sites
from simulations.attacks.server import is_maskable
from simulations.experiment.schema_changes import schema_remark
from simulations.options.commands import AuditOptions
from simulations.options.inputs import Inputs

MOST_QUERIES = 5000
"""Held-out rows behind an AUROC unless --max-queries says otherwise, to bound the time."""
_WATCHED_ERASURES = 400  # at one shard: many times the span over which smoothing averages
_FEW_ROUNDS = 4  # a method that trains in more is an iterative one
_SLOW_SECONDS = (
    0.5  # of processor time for a step that the full audit repeats about a thousand times
)
_SMALL_FEDERATION = 100  # patients, as in the membership attack by default


@dataclass(frozen=True)
class Effort:
    """The values of `--shadows`, `--erasures` and `--batches`, and why a default was lowered, if one was."""

    shadows: int
    erasures: int
    batches: tuple[int, ...]
    why_reduced: str | None = None


FULL = Effort(256, 200, (4, 16, 64, 256))
HEADLINE = Effort(128, 100, ())
REDUCED = Effort(32, 30, (16,))


@dataclass(eq=False)
class Audit:
    """The outcome of `run_audit`, under the keys of its JSON. It holds no patient's id or values.

    Attributes:
        test_share: a small cohort has more held out than was asked for.
        mask: None where the method has none.
        effort: None with `--only-mask`, which leaves all that follows as it is here.
        patients, shards, auroc: the federation's training patients, its shards, its score on `queries` rows.
        known_patients: the held-out patients whom the attackers know.
        shadow_erasures: the erasures of known training patients that they learn from.
        forgetting, withdrawal: of erased patients, and of a withdrawn site. Each is None where the method
            refuses that, and the second also with one site.
        revealed: by batch size, from 1 up; none if the method erases no single patients.
        skipped_batches: those too large for the federation.
        idle_attacks: a researcher's that gave no estimate.
        small_sites: None where the sites are much of a size.
        private: None where that is the audited method, or nobody was erased.
        schema_changes: what the patients left by the single erasures would change; None is unchecked.
        notes: the audited model's, and those on a lowered effort and on the schema.
    """

    test_share: float
    mask: MaskAudit | None = None
    effort: Effort | None = None
    patients: int = 0
    shards: int = 0
    auroc: float | None = None
    queries: int = 0
    known_patients: int = 0
    shadow_erasures: int = 0
    forgetting: Membership | None = None
    withdrawal: Membership | None = None
    revealed: tuple[Exposure, ...] = ()
    skipped_batches: tuple[int, ...] = ()
    idle_attacks: Sequence[str] = ()
    small_sites: SmallSites | None = None
    tiny_shards: Sequence[TinyShard] = ()
    private: PrivateDefence | None = None
    schema_changes: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()

    @property
    def memberships(self) -> dict[str, Membership]:
        """Those of `forgetting` and `withdrawal` that were measured, by the name of the event."""
        both = {"erasure": self.forgetting, "withdrawal": self.withdrawal}
        return {event: measured for event, measured in both.items() if measured}

    def headline(self) -> dict[str, float | str | None]:
        """The figures of `audit_headline`.

        Those named `membership_` are of the group that decided the verdict, which `targets` names. Only the
        AUCs under one group's own name compare between methods.
        """
        groups = next(iter(self.memberships.values())).groups
        group = gravest(groups)
        single = self.revealed[0] if self.revealed else None
        server = single.server if single else None
        return {
            "forgetting": group.verdict,
            **{f"membership_{stage}": getattr(group, stage).auc for stage in STAGES},
            "targets": group.name,
            **{
                f"{name}_{stage}": getattr(groups[name], stage).auc
                for name in groups
                for stage in STAGES
            },
            "outsider_auc": single.outsider.auc if single else None,
            "reconstruction": server.values.mean if server else None,
            "population_guess": server.guessed_values.mean if server else None,
        }


def run_audit(inputs: Inputs, options: AuditOptions) -> Audit:
    """Attack simulated federations of those patients and settings, and measure the defences."""
    own = load_attacks(options.attacks)
    cohort = inputs.cohort
    settings = with_enough_held_out(cohort, inputs.settings)
    method = settings.method
    erases, withdraws = _events(settings)
    audit = Audit(settings.test_share)

    if not options.only_mask:
        defence = options.defence(method)  # first, so that a wrong flag stops the audit at once
        effort = _effort(cohort, settings, options)
        attacks = ErasureAttacks(cohort, settings, effort.erasures, own)
        target = attacks.target
        queries = options.max_queries or MOST_QUERIES
        audit.effort = effort
        audit.patients = len(target.patients)
        audit.shards = len(target.shard_sizes)
        audit.auroc = target.auroc(target.model, target.training, queries)
        audit.queries = min(len(target.held_out), queries)
        audit.known_patients = len(attacks.known.rows)
        audit.notes = target.model.notes
        if effort.why_reduced:
            audit.notes += (
                f"The method is slow ({effort.why_reduced}), so the audit ran with --shadows "
                f"{effort.shadows} --erasures {effort.erasures}. Larger values make its attacks stronger.",
            )
        membership = partial(
            audit_membership,
            cohort,
            settings,
            options.patients,
            effort.shadows,
            workers=options.workers,
        )
        if erases:
            audit.revealed = (attacks.measure(),)
            audit.schema_changes = target.schema_changes(inputs.as_read or cohort)
            audit.notes += (schema_remark(audit.schema_changes),)
            _measure_further(audit, attacks, effort.batches)
            audit.forgetting = membership()
        if withdraws:
            audit.withdrawal = membership(withdraw=True)
        audit.tiny_shards = tiny_shards(attacks, audit.auroc, queries)
        if erases and not method.has_budget:
            audit.private = private_defence(attacks, defence, queries)

    if erases and is_maskable(method, settings.task()):
        erasures = options.erasures or _WATCHED_ERASURES
        audit.mask = audit_mask(
            cohort,
            settings,
            options.shard_patients,
            erasures,
            options.seeds,
            own,
            options.workers,
        )
    elif options.only_mask:
        raise InputError(
            "--only-mask needs a method with a mask, such as exact or curves; leave it out."
        )
    return audit


def audit_headline(
    cohort: Cohort,
    settings: Settings,
    batch: int,
) -> dict[str, float | str | None]:
    """A shorter audit, without the defences. What a round revealed is None if `batch` is too large for it.

    For a method that erases no single patients, the membership figures are those of a withdrawn site.
    """
    settings = with_enough_held_out(cohort, settings)
    erases, _ = _events(settings)
    effort = REDUCED if _why_slow(cohort, settings) else HEADLINE
    audit = Audit(settings.test_share)
    if erases:
        attacks = ErasureAttacks(cohort, settings, effort.erasures)
        if batch <= attacks.target.largest_batch:
            audit.revealed = (attacks.measure(batch),)
    audit.forgetting = audit_membership(
        cohort,
        settings,
        _SMALL_FEDERATION,
        effort.shadows,
        withdraw=not erases,
    )
    return audit.headline()


def _measure_further(audit: Audit, attacks: ErasureAttacks, batches: Sequence[int]) -> None:
    """To what single erasures revealed, add the same at the smallest sites and for each of the `batches`."""
    (single,) = audit.revealed
    tried = {recovery.attack for attempts in single.attempts.values() for recovery in attempts}
    audit.idle_attacks = [name for name in attacks.own if name not in tried]
    audit.shadow_erasures = attacks.shadow_erasures
    audit.small_sites = attacks.small_sites()
    for size in sorted(set(batches) - {1}):
        if size <= attacks.target.largest_batch:
            audit.revealed += (attacks.measure(size),)
        else:
            audit.skipped_batches += (size,)


def _events(settings: Settings) -> tuple[bool, bool]:
    """Whether single patients can be erased, and whether a site can withdraw. One of them must hold."""
    refuses = settings.method.refuses
    withdraws = len(settings.shards) > 1 and "withdraw" not in refuses
    if not withdraws:
        require(settings.method, "erase")
    return "erase" not in refuses, withdraws


def _effort(cohort: Cohort, settings: Settings, options: AuditOptions) -> Effort:
    """What the options ask for, and otherwise the defaults, which are lower for a slow method."""
    why_slow = None
    if not (options.shadows and options.erasures and options.batches):
        why_slow = _why_slow(cohort, settings)
    default = REDUCED if why_slow else FULL
    return Effort(
        options.shadows or default.shadows,
        options.erasures or default.erasures,
        options.batches or default.batches,
        why_slow,
    )


def _why_slow(cohort: Cohort, settings: Settings) -> str | None:
    """Why the full effort would take too long, as the end of a sentence; None if it would not."""
    rows = sample_patients(cohort, settings, _SMALL_FEDERATION)
    small = simulated_sites(rows, settings, _SMALL_FEDERATION)
    seconds = []
    for _ in range(2):  # the first may load libraries
        started = time.process_time()
        rounds = Federation.create(*small).run_pending().exchanges
        seconds.append(time.process_time() - started)
        if rounds > _FEW_ROUNDS:
            return f"its training takes {rounds} rounds of messages"
    if min(seconds) > _SLOW_SECONDS:
        return f"it takes over {_SLOW_SECONDS} s to train on {_SMALL_FEDERATION} patients"

    if "erase" not in settings.method.refuses:
        federation = Federation.create(cohort, settings)
        federation.train()
        first = np.argmax(settings.trains_on(settings.row_keys(cohort)))
        started = time.process_time()
        federation.erase(Patient(cohort.sites[first], cohort.ids[first]))
        if time.process_time() - started > _SLOW_SECONDS:
            return f"an erasure takes over {_SLOW_SECONDS} s"
    return None
