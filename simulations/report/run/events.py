"""What a run's timeline did: its events, its requests and its bad data."""

from functools import partial

from simulations.experiment.held_out import FEWEST_DESCRIBED
from simulations.experiment.result import TrialResult
from simulations.report.document import Block, Bullets, Plot, Table
from simulations.report.formats import byte_size, counted, duration, percent
from simulations.report.run import plots
from simulations.report.run.sites import shortened
from simulations.scenarios.ledger import BAD_DATA_STAGES, EventLog
from simulations.scenarios.targets import STAND_IN


def event_blocks(trial: TrialResult) -> list[Block]:
    """Each event with its cost, and which clients it reached."""
    ledger = trial.ledger
    blocks: list[Block] = []
    if ledger.scenario:
        rules = [f"{key} = {value}" for key, value in vars(ledger.policy).items() if value]
        blocks += [ledger.scenario.description, f"{ledger.days:g} days; {', '.join(rules)}."]
    if not ledger.events:
        return blocks
    logs = sorted(ledger.events.values(), key=lambda log: log.event.day)
    titles = ("Days" if ledger.scenario else "Step", "Event", "Contacted", "Bytes", "Compute")
    rows = [_event_row(log) for log in logs]
    blocks += shortened(Table(titles, rows, text_columns=3), "event")
    caption = "One row a client, one mark a request that it served. A client without a mark was not involved."
    blocks.append(Plot(partial(plots.contact_plot, trial), caption))
    return blocks


def _event_row(log: EventLog) -> tuple[str, ...]:
    event = log.event
    days = f"{event.day:g}" if event.until == event.day else f"{event.day:g}–{event.until:g}"
    clients = (
        str(min(log.clients)) if len(log.clients) == 1 else counted(len(log.clients), "client")
    )
    return (
        days,
        describe(log),
        clients,
        byte_size(log.bytes),
        duration(log.seconds),
    )


def describe(log: EventLog) -> str:
    """What happened, without any patient's id or values."""
    event = log.event
    patients = counted(log.patients, "patient")
    place = f" at {event.site}" if event.site else ""
    return {
        "erase": f"{counted(log.patients, 'erasure request')}{place}{_choice_of_patients(log)}",
        "new-patients": f"{counted(log.patients, 'new patient')}{place}",
        "join": f"Site {event.site} joins with {patients}",
        "withdraw": f"Site {event.site} withdraws with {patients}",
        "offline": f"Site {event.site} is offline, which delays {counted(log.patients, 'request')}",
        "bad-data": f"Site {event.site} sends {patients} with {event.fault_name}, later erased",
    }[event.kind]


def _choice_of_patients(log: EventLog) -> str:
    event = log.event
    text = ", listed by id" if event.ids else ""
    if event.where:
        # A condition that few patients meet would give their values away.
        quoted = f"where {' and '.join(event.where)}"
        text += f", {quoted if log.patients >= FEWEST_DESCRIBED else 'matching a condition'}"
    if log.stand_ins:
        text += (
            f"; the method has no anchors, so {log.anchors_hit:,} took one of method anchored, with "
            f"anchors_per_class={STAND_IN.anchors_per_class}"
        )
    elif event.aim == "anchors":
        text += f", of which {log.anchors_hit:,} took an anchor"
    elif event.aim != "uniform":
        text += f", aimed at {event.aim}"
    return text


def bad_data_blocks(trial: TrialResult) -> list[Block]:
    """What the checks made of each bad delivery, and what it did to the score."""
    logs = trial.ledger.of_kind("bad-data")
    rows = [
        (
            f"{log.event.fault_name} at {log.event.site}",
            _detection(log, "delivery"),
            _detection(log, "updates"),
            *(percent(getattr(log.scores.get(stage), "auroc", None)) for stage in BAD_DATA_STAGES),
        )
        for log in logs
    ]
    titles = ("Bad data", "On arrival", "From the updates", *map(str.title, BAD_DATA_STAGES))
    caption = (
        f"What the checks detected, and the {trial.score_name} (%) just before it arrived, "
        "just before it was erased, and just after"
    )
    flags = [line for log in logs for checks in log.checks.values() for line in checks.warnings]
    return [Table(titles, rows, caption, text_columns=3), Bullets(flags)] if logs else []


def _detection(log: EventLog, stage: str) -> str:
    checks = log.checks[stage]
    if log.event.site not in checks.checked:
        return "unchecked"
    if log.detected_by(stage):
        return f"detected: {', '.join(log.detected_by(stage))}"
    return (
        f"not detected (unchecked: {', '.join(checks.unchecked)})"
        if checks.unchecked
        else "not detected"
    )
