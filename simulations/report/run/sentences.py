"""What a run showed, as the sentences that the terminal and the page share."""

from statistics import median

from pateraser_fl.federation.coordinator import Round
from pateraser_fl.methods.exact import Exact
from pateraser_fl.methods.private.method import Private
from pateraser_fl.methods.registry import is_researchers, method_name
from simulations.experiment.erasure import TrialResult
from simulations.experiment.schema_changes import schema_remark
from simulations.options.inputs import Inputs
from simulations.report.formats import byte_size, counted, duration
from simulations.report.run.gains import some_sites
from simulations.scenarios.ledger import EventCost, ScenarioRun
from simulations.scenarios.scenario import Policy
from simulations.scenarios.targets import STAND_IN

FEWEST_DESCRIBED = 5
"""A share or a condition that describes fewer patients is close to their rows, and is not shown."""


def overview(inputs: Inputs, trial: TrialResult) -> str:
    sites = counted(len(trial.sites), "site" if inputs.split is None else "simulated site")
    return (
        f"{'Synthetic patients' if inputs.synthetic else 'Patients'} ({inputs.source}): "
        f"{counted(inputs.reading.counts.rows, 'row')}, "
        f"{counted(len(trial.settings.schema.columns), 'column')}, "
        f"{sites}, {counted(sum(site.shards for site in trial.sites) or trial.shards, 'Flower client')}"
    )


def equality(trial: TrialResult, run: ScenarioRun | None = None) -> str:
    """The comparison with retraining."""
    name = f"With method {method_name(trial.settings.method)}, the model"
    gone = ["erased patients"] * bool(trial.erasures) + ["withdrawn sites"] * bool(trial.withdrawals)
    patients = f"without the {' and the '.join(gone)}" if gone else "on the same patients"
    reference = f"retraining from scratch {'on the patients present at the end' if run else patients}"
    if trial.equals_retrain and not trial.always_equal:
        return f"{name} equals {reference}, but differed at a checkpoint where no request was waiting."
    if trial.model is None and trial.equals_retrain:
        return f"{name} is gone, and {reference} gives none either."
    if trial.equals_retrain:
        if trial.removals:
            return f"{name} equals {reference}, bit for bit."
        return f"No training patient was erased, so erasure is untested. {name} equals {reference}."
    if trial.equals_up_to_rounding:
        return f"{name} equals {reference} up to rounding."
    distance = trial.distance_to_retrain
    text = f"{name} differs from {reference}" + ("." if distance is None else f" (distance {distance:.2g}).")
    if trial.model is None:
        text = f"{name} is gone, though {reference} gives one."
    if isinstance(trial.settings.method, Private) and trial.equals_replay:
        return f"{text} That retraining drew other noise; given the same noise, it is equal."
    if trial.equals_replay is not None:
        equal = "is equal" if trial.equals_replay else "still differs"
        text += f" Given the same partition and scaler, it {equal}."
    return text


def schema(trial: TrialResult) -> str:
    """What the equality leaves out, if anybody has gone."""
    return schema_remark(trial.schema_changes) if trial.erasures or trial.withdrawals else ""


def working_rounds(trial: TrialResult) -> list[Round]:
    """The erasure rounds whose cost is a fair sample: a client was asked, and all answered."""
    return [one for one in trial.erasures if one.contacted and not one.failed]


def retraining_seconds(trial: TrialResult) -> float:
    """The median over the checkpoints, where there are any: one short timing is noisy."""
    return median([one.retraining.seconds for one in trial.checkpoints] or [trial.retraining.seconds])


def cost(trial: TrialResult) -> str:
    withdrawals = [
        f"Withdrawing {site} took {counted(one.exchanges, 'communication round')}, "
        f"{byte_size(one.bytes_moved)} and {duration(one.seconds)}."
        for site, one in zip(trial.deletion.sites, trial.withdrawals, strict=False)
    ]
    return " ".join([*withdrawals, _erasure_cost(trial)]).strip()


def _erasure_cost(trial: TrialResult) -> str:
    if not (rounds := working_rounds(trial)):
        return ""
    each, whole = median(one.seconds for one in rounds), retraining_seconds(trial)
    most = max(len(one.contacted) for one in rounds)
    clients = "1 client" if most == 1 else f"up to {most:,} clients"
    batch = median(trial.requests or [1])
    subject = "An erasure round" if batch <= 1 else f"A round of {batch:,.0f} erasure requests"
    return (
        f"{subject} contacted {clients} and took {duration(each)} (median). Retraining every client "
        f"took {duration(whole)}, {whole / each:.1f} times as long."
    )


def points(difference: float) -> str:
    return f"{100 * difference:+z.2f}"


def is_masked(trial: TrialResult) -> bool:
    """Whether all that the shards send is masked. A researcher's subclass may send more."""
    method = trial.settings.method
    return isinstance(method, Exact) and method.mask > 0 and not is_researchers(method)


def thin_shards(trial: TrialResult) -> list[str]:
    noisy = isinstance(trial.settings.method, Private) or is_masked(trial)
    why = (
        "since the noisy counts show too few patients of a class"
        if noisy
        else "for lack of pairs to learn from"
    )
    groups = {
        "Too few patients to send an update": {site.name: site.silent_shards for site in trial.sites},
        f"No vote, {why}": {site.name: site.voteless_shards for site in trial.sites},
    }
    return [
        f"{meaning}: {counted(sum(counts.values()), 'shard')}, at {some_sites(names)}."
        for meaning, counts in groups.items()
        if (names := [name for name, count in counts.items() if count])
    ]


def notes(trial: TrialResult) -> list[str]:
    name = method_name(trial.settings.method)
    return [f"Note on {name}: {note}" for note in (() if trial.model is None else trial.model.notes)]


def why_exact(exact: TrialResult, paper: TrialResult) -> str:
    text = (
        "Method exact is the default because a shard's update depends on its own patients alone, so "
        "erasing one gives the model that never saw them. Method paper is PatEraser as published: its "
        "partition and scaler remember erased patients"
    )
    ours, theirs = (None if one.after is None else one.after.learned.auroc for one in (exact, paper))
    if ours is None or theirs is None:
        return f"{text}."
    link, side = ("and", "lower") if theirs <= ours else ("though", "higher")
    return f"{text}, {link} here its AUROC is {100 * abs(ours - theirs):.1f} points {side}."


def policy(rules: Policy) -> str:
    limits = [f"{rules.batch:,} wait"] if rules.batch else []
    if rules.batch_days is not None:
        limits.append(f"the oldest has waited {rules.batch_days:g} days")
    when = "at once" if rules.batch == 1 else f"in batches, when {' or '.join(limits)}"
    away = "is waited for" if rules.unreachable == "wait" else "is left out of the model until it returns"
    return f"Requests run {when}. An unreachable client {away}."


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
                f"; the method has no anchors, so {cost.anchors_hit:,} took one of method anchored, with "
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
