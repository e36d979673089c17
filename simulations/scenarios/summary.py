"""A scenario's outcome in words and tables, for the terminal, the report and JSON."""

from dataclasses import asdict
from typing import Any

from rich.console import Console

from simulations import findings
from simulations.comparison.formats import byte_size, counted, duration
from simulations.comparison.tables import TextTable
from simulations.inputs import Inputs
from simulations.scenarios.anchors import STAND_IN
from simulations.scenarios.ledger import EventCost, ScenarioRun
from simulations.trial_json import round_json
from simulations.trial_summary import print_lines, print_scores, print_sites, print_verdicts
from simulations.trial_tables import FEWEST_DESCRIBED

THEN_PRESENT = "on the patients present at the end"
_MOST_EVENTS = 20


def describe(cost: EventCost) -> str:
    """What happened, without any patient's id or values."""
    event, patients = cost.event, counted(cost.patients, "patient")
    at = "" if event.site is None else f" at {event.site}"
    if event.kind == "erase":
        text = f"{counted(cost.patients, 'erasure request')}{at}"
        if event.ids:
            text += ", listed by id"
        if event.where:
            text += f", where {' and '.join(event.where)}" if may_quote(cost) else ", matching a condition"
        if cost.stand_ins:
            text += (
                f"; the method has no anchors, so {cost.anchors_hit:,} took one that exact would have with "
                f"anchors_per_class={STAND_IN.anchors_per_class}"
            )
        elif event.aim == "anchors":
            text += f", of which {cost.anchors_hit:,} took an anchor"
        elif event.aim == "outliers":
            text += ", aimed at outliers"
        return text
    fault = str(event.fault).replace("-", " ")
    return {
        "new-patients": f"{counted(cost.patients, 'new patient')}{at}",
        "join": f"Site {event.site} joins with {patients}",
        "withdraw": f"Site {event.site} withdraws with {patients}",
        "offline": f"Site {event.site} is offline, which delays {counted(cost.patients, 'request')}",
        "bad-data": f"Site {event.site} sends {patients} with {fault}, later erased",
    }[event.kind]


def may_quote(cost: EventCost) -> bool:
    """A condition that few patients meet would give their values away."""
    return cost.patients >= FEWEST_DESCRIBED


def events_table(run: ScenarioRun, most: int | None = None) -> TextTable:
    rows = []
    for cost in sorted(run.events, key=lambda cost: cost.event.day)[:most]:
        event = cost.event
        days = f"{event.day:g}" if event.until == event.day else f"{event.day:g}–{event.until:g}"
        spent = (
            f"{cost.rounds:,}",
            f"{cost.clients_contacted:,}",
            byte_size(cost.bytes),
            duration(cost.seconds),
        )
        rows.append((days, describe(cost), *(spent if cost.rounds else "–" * len(spent))))
    return TextTable(("Days", "Event", "Rounds", "Clients", "Bytes", "Compute"), rows, text_columns=2)


def deadline(run: ScenarioRun) -> str:
    tally, limit = run.tally, f"{run.scenario.policy.deadline_days:g}-day deadline"
    if not tally.filed:
        return ""
    if tally.on_time == tally.filed:
        requests = "The one erasure request" if tally.filed == 1 else f"All {tally.filed:,} erasure requests"
        text = f"{requests} met the {limit}"
    else:
        pending = f" and {tally.pending:,} are still pending" * bool(tally.pending)
        text = f"Of {counted(tally.filed, 'erasure request')}, {tally.late:,} missed the {limit}{pending}"
    if tally.longest_days:
        return f"{text}; the slowest took {tally.longest_days:.1f} days."
    return f"{text}; none had to wait." if not tally.pending else f"{text}."


def outages(run: ScenarioRun) -> str:
    """What leaving unreachable shards out achieved, or why an outage did not matter."""
    if run.trial.settings.method.pools_sites and any(cost.event.kind == "offline" for cost in run.events):
        return "The method keeps all rows in one place, so a site's outage does not delay it."
    waits = [
        one.out_of_model - one.filed
        for one in run.requests
        if one.out_of_model is not None and one.out_of_model != one.completed
    ]
    if not waits:
        return ""
    when = f"within {max(waits):.1f} days" if max(waits) else "on the day of filing"
    return (
        f"For {counted(len(waits), 'request')}, leaving the unreachable shard out removed the patient from "
        f"the model {when}; their rows stayed at the site until it returned."
    )


def print_scenario(console: Console, inputs: Inputs, run: ScenarioRun) -> None:
    scenario, trial = run.scenario, run.trial
    console.print(f"{scenario.title} ({scenario.days:g} days)", style="bold")
    print_lines(console, str(scenario.policy))
    print_sites(console, inputs, trial, run.requests_by_site())
    if run.events:
        events_table(run, _MOST_EVENTS).print(console)
    others = len(run.events) - _MOST_EVENTS
    more = f"Not listed: {counted(others, 'later event')}." * (others > 0)
    print_lines(console, more, deadline(run), outages(run), findings.cost(trial))
    print_scores(console, trial)
    print_verdicts(console, trial, patients=THEN_PRESENT)


def scenario_json(run: ScenarioRun) -> dict[str, Any]:
    scenario = run.scenario
    return {
        "name": scenario.name,
        "title": scenario.title,
        "days": scenario.days,
        "policy": asdict(scenario.policy),
        "tally": asdict(run.tally),
        "events": [
            {
                **{key: getattr(cost.event, key) for key in ("number", "kind", "day", "until", "site")},
                "description": describe(cost),
                **{
                    key: getattr(cost, key)
                    for key in ("patients", "rounds", "clients_contacted", "bytes", "seconds")
                },
            }
            for cost in run.events
        ],
        "requests": [
            {
                **asdict(one),
                "shards": list(map(str, one.shards)),
                "late": one.is_late(scenario.policy.deadline_days),
            }
            for one in run.requests
        ],
        "rounds": [
            {
                "day": one.day,
                "kind": one.kind,
                "events": sorted(one.tickets),
                **round_json(one.round),
                "unanswered": list(map(str, one.round.failed)),
            }
            for one in run.rounds
        ],
    }
