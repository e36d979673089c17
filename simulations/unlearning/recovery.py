"""Method `continue`: recovery alone. It is the control, and the frame of every approximate method."""

from dataclasses import dataclass

from pateraser_fl import Change, Method, Model, Server, Shard, Task
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.methods.method import Count, Positive, PositiveCount, require_setting
from simulations.unlearning.clients import Clients
from simulations.unlearning.fedavg import FedAvg
from simulations.unlearning.validation import VALIDATE, score_counts, validation_auroc


@dataclass(frozen=True, kw_only=True)
class Continue(FedAvg):
    """Go on with FedAvg on what remains. A subclass puts its unlearning step, `forget`, before that.

    Args:
        recovery: the ordinary rounds after an unlearning step.
        until: in place of that number, recover until the AUROC on the clients' `validation_share` is at
            least this, for at most `rounds` rounds. Each check is a round of messages.
        added_rounds: the ordinary rounds after rows were added or a site joined.
    """

    approximate = True

    recovery: Count = 3
    until: float | None = None
    added_rounds: PositiveCount = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.until is not None:
            require_setting(self, "until", 0 < self.until <= 1, "an AUROC above 0 and at most 1")
            wanted = "above 0 where until is set (try 0.1)"
            require_setting(self, "validation_share", self.validation_share > 0, wanted)

    @property
    def reference(self) -> Method:
        return self.plain()

    def update(self, server: Server, change: Change) -> Model:
        clients, weights = self.resume(server)
        if change.erased or change.withdrawn:
            weights = self.unlearn(clients, weights, change)
        if change.added:
            weights = self.run_rounds(clients, weights, self.further(self.added_rounds))
        return clients.model(weights)

    def unlearn(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        """The unlearning step, then recovery."""
        weights = self.forget(clients, weights, change)
        clients.trace(weights)
        for number in self.further(self.recovery if self.until is None else self.rounds):
            if self.until is not None and validation_auroc(clients, weights) >= self.until:
                return weights
            weights = self.recover(clients, weights, number)
        if self.until is not None:
            clients.notes.append(f"Recovery ran to its limit of {self.rounds} rounds.")
        return weights

    def recover(self, clients: Clients, weights: Floats, number: int) -> Floats:
        """The weights after one round of recovery."""
        return self.run_rounds(clients, weights, [number])

    def forget(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        """The weights after the unlearning step."""
        return weights

    def further(self, count: int) -> range:
        """The numbers of that many rounds after the training."""
        return range(self.rounds, self.rounds + count)

    def answer(self, step: str, arrays: Arrays, shard: Shard, task: Task) -> Arrays | None:
        if step != VALIDATE:
            return super().answer(step, arrays, shard, task)
        rows = shard.rows.take(self.validates(shard.rows))
        if not rows:
            return None
        logits = self.learner_for(task).logits(arrays["weights"], task.standardise(rows.features))
        return score_counts(logits, rows.labels)


@dataclass(frozen=True, kw_only=True)
class Stepping(Continue):
    """A method whose unlearning step is computed on the rows to forget, and has a size.

    Several targets in one request are averaged by their rows.

    Args:
        site_rate, patient_rate: that size where a site leaves, and where only patients do. The best ones
            differ up to tenfold, since a few rows give fewer steps than a site, or another gradient.
    """

    site_rate: Positive
    patient_rate: Positive

    def rate_for(self, change: Change) -> float:
        """The size of the step for that change."""
        return self.site_rate if change.withdrawn else self.patient_rate
