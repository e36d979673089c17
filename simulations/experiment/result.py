"""The record that the trial loop fills, and what follows from it. It holds no patient id."""

from dataclasses import dataclass, field
from functools import cached_property
from statistics import median

import numpy as np

from pateraser_fl import Model, Round, Settings
from pateraser_fl.federation.site_checks import SiteChecks
from pateraser_fl.methods.exact.method import DROWNED, UNCLEAR
from simulations.experiment import measures
from simulations.experiment.clinical import LeftOutSites, PredictionResult
from simulations.experiment.forgetting import Forgetting
from simulations.experiment.harm import Harm
from simulations.experiment.intervals import Estimate
from simulations.experiment.measures import Cost, PairedScores, Retraining, Side, cost_of, side_of
from simulations.experiment.records import Measures
from simulations.experiment.site_results import Gain, SiteResult, mean_gain
from simulations.scenarios.ledger import Ledger

_CHANCE = 0.5
_JOINING = {Side.ABOVE: "gains", Side.BELOW: "loses", Side.UNCLEAR: "unclear"}


@dataclass(frozen=True)
class SiteSummary:
    """A site as the input has it, held-out patients included.

    Attributes:
        class_patients: those who have a row of each class.
        silent_shards: those with too few patients to send an update.
        voteless_shards: those that sent an update, but count too few patients of some class to vote.
    """

    name: str
    patients: int
    rows: int
    class_rows: list[int]
    class_patients: list[int]
    missing_share: float
    shards: int
    silent_shards: int
    voteless_shards: int


@dataclass(frozen=True)
class Training:
    """The first training.

    Attributes:
        stored: the bytes that the method then kept, at the server and at the clients.
        scores: None unless they were asked for.
    """

    round: Round
    model: Model
    stored: tuple[int, int]
    scores: PairedScores | None


@dataclass(frozen=True)
class Checkpoint:
    """One moment of a run.

    Attributes:
        at: the day of a scenario; otherwise the number of erasure rounds so far.
        patients: those then present, held-out ones included. Whoever has asked for erasure is not.
        waiting: the tickets that are not done. While there are any, the model is behind `retraining`.
        retraining: from scratch, on the patients then present.
    """

    at: float
    sites: int
    patients: int
    waiting: int
    scores: PairedScores | None
    retraining: Retraining
    equals_retrain: bool


@dataclass
class Checks:
    """The checks of the final federation. None where one was not made, or nothing was left to score.

    Attributes:
        sites: whether a site looks unlike the others.
        equals_replay: whether the model equals retraining given the partition and the scaler, for a method
            that fits them.
        site_results: each site's gain by joining, in a detailed run.
        schema_changes: what a schema of the remaining patients would change.
    """

    sites: SiteChecks
    equals_replay: bool | None = None
    site_results: list[SiteResult] = field(default_factory=list)
    schema_changes: tuple[str, ...] | None = None
    prediction: PredictionResult | None = None
    left_out: LeftOutSites | None = None


@dataclass(eq=False)
class TrialResult:
    """A trial from its first training to its end.

    Attributes:
        ledger: what the requests, or the scenario's events, caused.
        checkpoints: only in a detailed run.
        model, scores: at the end; None if too few patients remain.
        horizon: with a time, that of the risks.
        harm: None where no training patient left, or it could not be measured.
        retraining: from scratch, on the patients who are present at the end.
        fair_costs: only in a comparison.
    """

    settings: Settings
    sites: list[SiteSummary]
    training: Training
    ledger: Ledger
    checkpoints: list[Checkpoint]
    model: Model | None
    scores: PairedScores | None
    checks: Checks
    horizon: float | None
    harm: Harm | None
    retraining: Retraining
    forgetting: Forgetting = field(default_factory=Forgetting)
    fair_costs: Measures = field(default_factory=dict)

    @property
    def shards(self) -> int:
        """How many ever took part."""
        rounds = [self.training.round, *(logged.round for logged in self.ledger.rounds)]
        return len({shard for outcome in rounds for shard in outcome.contacted})

    @property
    def largest_first(self) -> list[SiteSummary]:
        """The sites by their number of patients."""
        return sorted(self.sites, key=lambda site: -site.patients)

    @property
    def score_name(self) -> str:
        """What a sentence calls `auroc`."""
        return "concordance" if self.horizon else "AUROC"

    @property
    def by_horizon(self) -> str:
        """What follows "events" in a sentence; empty without a time."""
        return f" by {self.settings.schema.time} = {self.horizon:g}" if self.horizon else ""

    @property
    def equals_retrain(self) -> bool:
        """Whether the final model has the retraining's bits, or neither exists."""
        return measures.same_model(self.model, self.retraining.model)

    @property
    def always_equal(self) -> bool:
        """Whether the model equalled retraining at the end, and at each checkpoint with nothing waiting."""
        return self.equals_retrain and all(
            stop.equals_retrain or stop.waiting for stop in self.checkpoints
        )

    @property
    def broke_guarantee(self) -> bool:
        """Whether a method that promises to equal retraining did not."""
        return self.settings.method.promises_equality and not self.always_equal

    def exactness(self) -> dict[str, float | bool | None]:
        """The comparison with retraining, by the keys of the JSON."""
        retrained = self.retraining.model
        changes = self.checks.schema_changes
        return {
            "distance_to_retrain": self.model.distance_to(retrained)
            if self.model and retrained
            else None,
            "equals_retrain": self.equals_retrain,
            "equals_retrain_up_to_rounding": measures.equal_up_to_rounding(self.model, retrained),
            "equals_retrain_given_partition": self.checks.equals_replay,
            "same_schema": None if changes is None else not changes,
        }

    def costs(self) -> dict[str, Cost]:
        """The median cost of an answered erasure round, a withdrawal and a retraining, by their titles."""
        erasures = [logged.round for logged in self.ledger.erasures]
        retrainings = [stop.retraining.round for stop in self.checkpoints]
        rounds = {
            "An erasure round": [
                outcome for outcome in erasures if outcome.contacted and not outcome.failed
            ],
            "A withdrawal": self.ledger.withdrawals,
            "Retraining": retrainings or [self.retraining.round],
        }
        return {name: cost_of(own, median) for name, own in rounds.items() if own}

    @property
    def largest_class_recall(self) -> float | None:
        """The Recall@1 of always guessing the class with the most rows."""
        if self.scores is None or self.settings.schema.time:
            return None
        largest = int(np.sum([site.class_rows for site in self.sites], axis=0).argmax())
        return self.scores.learned.class_queries[largest] / self.scores.learned.queries

    @cached_property
    def why_nothing_learned(self) -> str:
        """Why the metric is no use; empty unless the held-out rows show that."""
        if self.scores is None or self.model is None:
            return ""
        auroc = measures.auroc_estimate(self.scores.learned)
        if auroc and auroc.margin is not None and side_of(auroc, _CHANCE) is not Side.ABOVE:
            return f"the {self.score_name} is {auroc.mean:.2%} ± {auroc.margin:.2%}, and chance gives 50%"
        if auroc and auroc.mean < 1 and self.scores.learned == self.scores.euclidean:
            return "the metric scores exactly as Euclidean distance does"
        if side_of(self.scores.gain) is not Side.ABOVE:
            if UNCLEAR in self.model.notes:
                return "the training patients' classes differ by no more than chance"
            if DROWNED in self.model.notes:
                return "the masks of such small shards hide how the classes differ"
        return ""

    @cached_property
    def site_gains(self) -> dict[str, Gain]:
        """Those of the sites that have one."""
        return {site.name: site.gain for site in self.checks.site_results if site.gain}

    @property
    def mean_gain(self) -> Estimate | None:
        """Over those sites."""
        return mean_gain(list(self.site_gains.values()))

    def joining_verdict(self, gain: Gain) -> str:
        """Whether a site "gains" or "loses" by joining, or that is "unclear"."""
        return _JOINING[side_of(gain.interval(len(self.site_gains)))]
