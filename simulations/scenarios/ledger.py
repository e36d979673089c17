"""What a timeline caused: each round, each request from filing to completion, and each event's cost.

It holds no patient id.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median

from pateraser_fl import Round, Scores, ShardId
from pateraser_fl.federation.site_checks import SiteChecks
from simulations.scenarios.scenario import Event, Policy, Scenario

BAD_DATA_STAGES = ("clean", "poisoned", "unlearned")
"""Just before bad data arrives, just before it is erased, and just after."""


@dataclass
class EventLog:
    """What an event caused. A round that served several events is divided by their tickets in it.

    Attributes:
        patients: those erased, added or withdrawn; for an outage, the requests that it delayed.
        clients: those that were sent a message for it.
        bytes: None where the runtime does not count them.
        anchors_hit: how many of its requests found an anchor, where it aimed at them.
        stand_ins: whether those were `targets.STAND_IN`'s, because the method has none.
        scores: for bad data, those at each of `BAD_DATA_STAGES` that had a model.
        checks: for bad data, what was noticed in the "delivery" as it arrived, and in the "updates" before
            it was erased.
    """

    event: Event
    patients: int = 0
    rounds: int = 0
    clients: set[ShardId] = field(default_factory=set)
    bytes: float | None = 0
    seconds: float = 0
    anchors_hit: int = 0
    stand_ins: bool = False
    scores: dict[str, Scores] = field(default_factory=dict)
    checks: dict[str, SiteChecks] = field(default_factory=dict)

    def detected_by(self, *stages: str) -> list[str]:
        """The checks that flagged the event's site at those stages, or at any."""
        flags = [flag for stage in stages or self.checks for flag in self.checks[stage].flags]
        return [flag.check for flag in flags if flag.site == self.event.site]


@dataclass(frozen=True)
class LoggedRound:
    """A round after the first training, timed from the filing of its tickets to the new model.

    Attributes:
        kind: that of its tickets: "erase", "add", "join" or "withdraw".
        events: the numbers of the events that it served.
        requests: how many erasure requests it completed.
    """

    day: float
    kind: str
    round: Round
    events: list[int]
    requests: int


@dataclass
class ErasureRequest:
    """One ticket for an erasure.

    Attributes:
        event: the number of the event that filed it.
        shards: those that hold the patient; none for a held-out patient.
        out_of_model: the day from which no update in the model held the patient. That is before `completed`
            where an unreachable shard was left out.
        completed: the day of its receipt; None while it is pending.
        late: whether it was completed after the deadline.
    """

    event: int
    shards: tuple[ShardId, ...]
    filed: float
    out_of_model: float | None = None
    completed: float | None = None
    late: bool = False

    @property
    def days(self) -> float | None:
        """From filing to completion."""
        return None if self.completed is None else self.completed - self.filed


@dataclass(frozen=True)
class Tally:
    """Requests against the deadline. The days are of those completed; None if there is none."""

    filed: int
    on_time: int
    late: int
    pending: int
    median_days: float | None
    longest_days: float | None


class Ledger:
    """The log that is filled while a timeline is played.

    Args:
        events: the timeline's.
        days: its last day. Without a scenario, each request has a day of its own, from 1.
        scenario: None for a list of requests.

    Attributes:
        events: a log for each event, by its number.
    """

    def __init__(
        self,
        events: Iterable[Event],
        days: float,
        scenario: Scenario | None = None,
    ) -> None:
        self.events = {event.number: EventLog(event) for event in events}
        self.days = days
        self.scenario = scenario
        self.policy = scenario.policy if scenario else Policy()
        self.rounds: list[LoggedRound] = []
        self.requests: list[ErasureRequest] = []

    def of_kind(self, *kinds: str) -> list[EventLog]:
        """The logs of the events of those kinds."""
        return [log for log in self.events.values() if log.event.kind in kinds]

    @property
    def waves(self) -> list[EventLog]:
        """The events with over a tenth of all erasures, and five or more, in a quarter of the time."""
        logs = self.of_kind("erase")
        fewest = max(5, sum(log.patients for log in logs) // 10 + 1)
        brief = [log for log in logs if log.event.until - log.event.day <= self.days / 4]
        return [log for log in brief if log.patients >= fewest]

    @property
    def erasures(self) -> list[LoggedRound]:
        """The rounds that completed an erasure request."""
        return [
            logged for logged in self.rounds if logged.kind == "erase" and logged.round.receipts
        ]

    @property
    def withdrawals(self) -> list[Round]:
        """A round for each site that withdrew."""
        return [logged.round for logged in self.rounds if logged.kind == "withdraw"]

    @property
    def removals(self) -> list[Round]:
        """The rounds that had something to forget: erasures that asked a client, then withdrawals."""
        return [
            logged.round for logged in self.erasures if logged.round.contacted
        ] + self.withdrawals

    @property
    def tally(self) -> Tally:
        """How the requests fared against the deadline."""
        days = [request.days for request in self.requests if request.days is not None]
        late = sum(request.late for request in self.requests)
        return Tally(
            filed=len(self.requests),
            on_time=len(days) - late,
            late=late,
            pending=len(self.requests) - len(days),
            median_days=median(days) if days else None,
            longest_days=max(days, default=None),
        )
