"""What a scenario leaves behind: each round, and each request from filing to completion. No patient id."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from pateraser_fl.federation.coordinator import Round
from pateraser_fl.learning.method import ShardId
from pateraser_fl.storage.records import Kind
from simulations.scenarios.scenario import Event, Scenario
from simulations.trial import Trial


@dataclass(frozen=True)
class LoggedRound:
    """A round, its day, and how many of its tickets came from each event, by number."""

    day: float
    kind: Kind
    round: Round
    tickets: Mapping[int, int]


@dataclass
class Request:
    """One erasure request.

    Attributes:
        event: the number of the event that filed it.
        shards: those that hold the patient; none for a held-out patient.
        out_of_model: the day from which no update in the model held the patient. That is before `completed`
            where an unreachable shard was left out.
        completed: the day of its receipt; None while it is pending.
    """

    event: int
    shards: tuple[ShardId, ...]
    filed: float
    out_of_model: float | None = None
    completed: float | None = None

    @property
    def days(self) -> float | None:
        return None if self.completed is None else self.completed - self.filed

    def is_late(self, deadline_days: float) -> bool:
        return (self.days or 0) > deadline_days + 1e-9  # filed + 30 - filed may round to above 30


@dataclass(frozen=True)
class Tally:
    """Requests against the deadline. The days are of those completed; None if there is none."""

    filed: int
    on_time: int
    late: int
    pending: int
    median_days: float | None
    longest_days: float | None

    @classmethod
    def of(cls, requests: Sequence[Request], deadline_days: float) -> "Tally":
        days = [request.days for request in requests if request.days is not None]
        late = sum(request.is_late(deadline_days) for request in requests)
        middle = median(days) if days else None
        return cls(
            len(requests), len(days) - late, late, len(requests) - len(days), middle, max(days, default=None)
        )


@dataclass(frozen=True)
class EventCost:
    """What an event caused. A round that served several events is divided by their tickets in it.

    Attributes:
        patients: those erased, added or withdrawn; for an outage, the requests that it delayed.
        clients_contacted: the different clients that were sent a message for it.
        bytes: None where the runtime does not count them.
        anchors_hit: how many of its requests found an anchor, where it aimed at them.
        stand_ins: whether those were `anchors.STAND_IN`'s, because the method has none.
    """

    event: Event
    patients: int
    rounds: int
    clients_contacted: int
    bytes: int | None
    seconds: float
    anchors_hit: int = 0
    stand_ins: bool = False


@dataclass(frozen=True, eq=False)
class ScenarioRun:
    """The outcome of `run_scenario`. `trial.erasures` holds the rounds that completed a request."""

    scenario: Scenario
    trial: Trial
    events: tuple[EventCost, ...]
    rounds: tuple[LoggedRound, ...]
    requests: tuple[Request, ...]

    @property
    def tally(self) -> Tally:
        return Tally.of(self.requests, self.scenario.policy.deadline_days)

    def requests_by_site(self) -> Counter[str]:
        return Counter(site for request in self.requests for site in {shard.site for shard in request.shards})


def event_cost(event: Event, patients: int, shards: set[ShardId], log: Sequence[LoggedRound]) -> EventCost:
    """`shards` are those that the event's tickets named."""
    shares = [
        (one.round, one.tickets[event.number] / sum(one.tickets.values()))
        for one in log
        if event.number in one.tickets
    ]
    contacted = {shard for one, share in shares for shard in one.contacted if share == 1 or shard in shards}
    counted = all(one.bytes_moved is not None for one, _ in shares)
    return EventCost(
        event=event,
        patients=patients,
        rounds=len(shares),
        clients_contacted=len(contacted),
        bytes=round(sum((one.bytes_moved or 0) * share for one, share in shares)) if counted else None,
        seconds=sum(one.seconds * share for one, share in shares),
    )
