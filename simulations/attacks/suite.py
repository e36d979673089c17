"""The whole audit, and the shorter one whose figures fit in a row of a comparison."""

from dataclasses import dataclass, replace

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import InputError
from pateraser_fl.methods.private.method import Private
from pateraser_fl.methods.registry import require
from pateraser_fl.settings import Settings
from simulations.attacks.defences import PrivateDefence, TinyShard, private_defence, tiny_shards
from simulations.attacks.effort import FULL, HEADLINE, REDUCED, Effort, why_slow
from simulations.attacks.erasure_attacks import ErasureAttacks, Exposure, SmallSites, with_enough_held_out
from simulations.attacks.forgetting import STAGES, Forgetting, audit_forgetting
from simulations.attacks.one_shard import MaskAudit, audit_mask
from simulations.attacks.own_attacks import Attack, load_attacks
from simulations.attacks.server import is_maskable
from simulations.options.commands import AuditOptions

MOST_QUERIES = 5000  # held-out rows behind an AUROC unless --max-queries says otherwise, to bound the time
_WATCHED_ERASURES = 400  # at one shard: many times the span over which smoothing averages


@dataclass(frozen=True, eq=False)
class Audit:
    """The outcome of `run_audit`. It holds no patient's id or values.

    Attributes:
        settings: the audited federation's. A small cohort has more held out than was asked for.
        patients, shards, auroc: its training patients, its shards, and its score on `queries` rows.
        known_patients: the held-out patients whom the attackers know.
        shadow_erasures: the erasures of known training patients that they learn from.
        forgetting, withdrawal: of erased patients, and of a withdrawn site. Each is None where the method
            refuses that, and the second also with one site.
        exposures: by batch size, from 1 up; none if the method erases no single patients.
        small_sites: None where the sites are much of a size.
        skipped_batches: those too large for the federation.
        private: None where that is the audited method, or nobody was erased.
        mask: None where the method has none.
        notes: the audited model's.
        effort, why_reduced: what was used, and why a default was lowered, if one was.
        own_attacks: the names of a researcher's.
    """

    settings: Settings
    patients: int
    shards: int
    auroc: float | None
    queries: int
    known_patients: int
    shadow_erasures: int
    forgetting: Forgetting | None
    withdrawal: Forgetting | None
    exposures: tuple[Exposure, ...]
    small_sites: SmallSites | None
    skipped_batches: tuple[int, ...]
    tiny_shards: tuple[TinyShard, ...]
    private: PrivateDefence | None
    mask: MaskAudit | None
    notes: tuple[str, ...]
    effort: Effort
    why_reduced: str | None
    own_attacks: tuple[str, ...]

    @property
    def memberships(self) -> list[Forgetting]:
        """Those of `forgetting` and `withdrawal` that were measured: at least one."""
        return [one for one in (self.forgetting, self.withdrawal) if one is not None]


def run_audit(cohort: Cohort, settings: Settings, options: AuditOptions) -> Audit | MaskAudit:
    """Attack simulated federations of those patients and settings, and measure the defences."""
    own = load_attacks(options.attacks)
    settings = with_enough_held_out(cohort, replace(settings, simulated=True))
    erases, withdraws = _events(settings)
    has_mask = erases and is_maskable(settings.method, settings.task())
    if options.only_mask:
        if not has_mask:
            raise InputError("--only-mask needs a method with a mask, such as exact or curves; leave it out.")
        return _audit_mask(cohort, settings, options, own)
    defence, queries = options.defence(settings.method), options.max_queries or MOST_QUERIES
    slow = None if options.shadows and options.erasures and options.batches else why_slow(cohort, settings)
    usual = REDUCED if slow else FULL
    effort = Effort(
        options.shadows or usual.shadows, options.erasures or usual.erasures, options.batches or usual.batches
    )

    attacks = ErasureAttacks(cohort, settings, effort.erasures, own)
    target, wanted = attacks.target, sorted({1, *effort.batches}) if erases else []
    single = [attacks.measure()] if erases else []
    small = attacks.small_sites() if erases else None
    exposures = (*single, *(attacks.measure(batch) for batch in wanted[1:] if batch <= attacks.largest_batch))
    forgetting, withdrawal = (
        audit_forgetting(
            cohort, settings, options.patients, effort.shadows, withdraw=site, workers=options.workers
        )
        if possible
        else None
        for site, possible in ((False, erases), (True, withdraws))
    )
    defend = erases and not isinstance(settings.method, Private)
    return Audit(
        settings=settings,
        patients=target.training.n_patients,
        shards=len(target.shard_sizes),
        auroc=target.auroc(target.model, queries),
        queries=min(len(target.held_out), queries),
        known_patients=len(attacks.known.rows),
        shadow_erasures=attacks.shadow_erasures if erases else 0,
        forgetting=forgetting,
        withdrawal=withdrawal,
        exposures=exposures,
        small_sites=small,
        skipped_batches=tuple(wanted[len(exposures) :]),
        tiny_shards=tiny_shards(attacks, queries),
        private=private_defence(attacks, defence, queries) if defend else None,
        mask=_audit_mask(cohort, settings, options, own) if has_mask else None,
        notes=target.model.notes,
        effort=effort,
        why_reduced=slow,
        own_attacks=tuple(own),
    )


def audit_headline(
    cohort: Cohort,
    settings: Settings,
    *,
    batch: int = 1,
    shadows: int | None = None,
    erasures: int | None = None,
) -> dict[str, float | str | None]:
    """A shorter audit, without the defences. What a round revealed is None if `batch` is too large for it.

    For a method that erases no single patients, the membership figures are those of a withdrawn site.
    """
    settings = with_enough_held_out(cohort, replace(settings, simulated=True))
    erases, exposure = _events(settings)[0], None
    effort = REDUCED if not (shadows and erasures) and why_slow(cohort, settings) else HEADLINE
    if (
        erases
        and batch <= (attacks := ErasureAttacks(cohort, settings, erasures or effort.erasures)).largest_batch
    ):
        exposure = attacks.measure(batch)
    worlds = shadows or effort.shadows
    return headline(
        audit_forgetting(cohort, settings, AuditOptions.patients, worlds, withdraw=not erases), exposure
    )


def headline(forgetting: Forgetting, exposure: Exposure | None) -> dict[str, float | str | None]:
    """The AUCs are those of the group that decided the verdict. What was not measured is None."""
    group, server = forgetting.decisive, exposure.server if exposure else None
    return {
        "forgetting": group.verdict,
        **{f"membership_{stage}": getattr(group, stage).auc for stage in STAGES},
        "outsider_auc": exposure.outsider.auc if exposure else None,
        "reconstruction": server.values.mean if server else None,
        "population_guess": server.guessed_values.mean if server else None,
    }


def _audit_mask(
    cohort: Cohort, settings: Settings, options: AuditOptions, own: dict[str, Attack]
) -> MaskAudit:
    erasures = options.erasures or _WATCHED_ERASURES
    return audit_mask(cohort, settings, options.shard_patients, erasures, options.seeds, own, options.workers)


def _events(settings: Settings) -> tuple[bool, bool]:
    """Whether single patients can be erased, and whether a site can withdraw. One of them must hold."""
    withdraws = len(settings.shards) > 1 and "withdraw" not in settings.method.refuses
    if not withdraws:
        require(settings.method, "erase")
    return "erase" not in settings.method.refuses, withdraws
