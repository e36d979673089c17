"""The whole audit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pateraser_fl.cli.shell import progress
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.federation.custom import FlowerMethod
from pateraser_fl.learning.private import Private
from pateraser_fl.methods import require
from pateraser_fl.settings import Settings
from simulations.attacks.defences import PrivateDefence, Scorer, TinyShard, private_defence, tiny_shards
from simulations.attacks.forgetting import DEFAULT_PATIENTS, DEFAULT_SHADOWS, Forgetting, audit_forgetting
from simulations.attacks.revelation import DEFAULT_ERASURES, Exposure, Revelation

_OWN_ROUNDS = "The messages of the method's own rounds are not attacked, so a server may learn more."


@dataclass(frozen=True)
class Effort:
    """How much the audit does.

    Attributes:
        patients, shadows: see `audit_forgetting`.
        erasures: the patients erased for each figure of `Revelation`.
        batches: the requests a round to measure, besides 1.
        max_queries: the held-out rows behind an AUROC.
        private: the defence to measure beside any other method.
    """

    patients: int = DEFAULT_PATIENTS
    shadows: int = DEFAULT_SHADOWS
    erasures: int = DEFAULT_ERASURES
    batches: Sequence[int] = (4, 16, 64, 256)
    max_queries: int = 5000
    private: Private = field(default_factory=Private)


@dataclass(frozen=True, eq=False)
class Audit:
    """The outcome of `run_audit`. It holds no patient's id or values.

    Attributes:
        settings: the audited federation's. A small cohort has more held out than was asked for.
        patients, shards, auroc: its training patients, its shards, and its score on `queries` rows.
        known_patients: the held-out patients whom the attackers know.
        exposures: by batch size, from 1 up.
        skipped_batches: those too large for the federation or the attackers' shadow one.
        private: None where that is the audited method.
        notes: on the audited model and method.
    """

    settings: Settings
    patients: int
    shards: int
    auroc: float | None
    queries: int
    known_patients: int
    forgetting: Forgetting
    exposures: tuple[Exposure, ...]
    skipped_batches: tuple[int, ...]
    tiny_shards: tuple[TinyShard, ...]
    private: PrivateDefence | None
    notes: tuple[str, ...]


def run_audit(cohort: Cohort, settings: Settings, effort: Effort | None = None) -> Audit:
    """Attack simulated federations of those patients and settings, and measure the defences."""
    effort = effort or Effort()
    require(settings.method, "erase")
    revelation = Revelation(cohort, replace(settings, simulated=True), effort.erasures)
    bench, settings = revelation.bench, revelation.settings
    forgetting = audit_forgetting(cohort, settings, effort.patients, effort.shadows)
    wanted = sorted({1, *effort.batches})
    batches, exposures = [batch for batch in wanted if batch <= revelation.largest_batch], []
    with progress("Erasing and attacking", len(batches) + 2) as advance:
        for batch in batches:
            exposures.append(revelation.measure(batch))
            advance(1)
        auroc = Scorer(bench, effort.max_queries)
        tiny = tiny_shards(revelation, auroc)
        advance(1)
        private = (
            None
            if isinstance(settings.method, Private)
            else private_defence(revelation, effort.private, auroc)
        )
    return Audit(
        settings=settings,
        patients=bench.training.n_patients,
        shards=len(bench.shard_sizes),
        auroc=auroc(bench.model),
        queries=auroc.queries,
        known_patients=len(revelation.known.rows),
        forgetting=forgetting,
        exposures=tuple(exposures),
        skipped_batches=tuple(wanted[len(batches) :]),
        tiny_shards=tiny,
        private=private,
        notes=bench.model.notes + (_OWN_ROUNDS,) * isinstance(settings.method, FlowerMethod),
    )
