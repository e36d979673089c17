"""The top of a run's report: the verdict and the headline figures."""

from collections.abc import Sequence
from statistics import median
from typing import Literal

from pateraser_fl.methods import method_name
from simulations import findings
from simulations.comparison.formats import duration, percent
from simulations.report.page import Tile, Verdict
from simulations.scenarios import summary
from simulations.scenarios.ledger import ScenarioRun
from simulations.trial import Trial


def verdict(trial: Trial, run: ScenarioRun | None, beside: Sequence[Trial] = ()) -> Verdict:
    """Green only if the model equals retraining and every request met its deadline."""
    headline = findings.equality(trial, None if run is None else summary.THEN_PRESENT)
    details = [findings.cost(trial), findings.gain(trial), *findings.notes(trial)]
    tone: Literal["good", "warn", "bad"] = "good" if trial.model is not None else "warn"
    if run is not None and run.tally.on_time < run.tally.filed:
        headline, tone = f"{headline} {summary.deadline(run)}", "warn"
    elif run is not None:
        details.insert(0, summary.deadline(run))
    if not trial.always_equal:
        tone = "bad" if method_name(trial.settings.method) == "exact" else "warn"
    for paper in beside:
        details += [findings.equality(paper), findings.why_exact(trial, paper)]
    if trial.erasures:
        details.append(
            "Equal to retraining is not secrecy: a server that kept a client's old update could compare it "
            "with the new one."
        )
    return Verdict(headline, [text for text in details if text], tone)


def tiles(trial: Trial, run: ScenarioRun | None) -> list[Tile]:
    found = []
    ours, plain = (trial.after.learned.auroc, trial.after.euclidean.auroc) if trial.after else (None, None)
    if ours is not None and plain is not None:
        note = f"{findings.points(ours - plain)} points against Euclidean distance"
        found.append(Tile(percent(ours), "AUROC (%)", note))
    if (gain := findings.mean_gain(trial)) is not None:
        margin = "" if gain.margin is None else f"± {percent(gain.margin)} "
        note = f"{margin}AUROC points against training alone"
        found.append(Tile(findings.points(gain.mean), "Gain from joining", note))
    if rounds := findings.working_rounds(trial):
        note = f"against {duration(findings.retraining_seconds(trial))} to retrain everything"
        found.append(Tile(duration(median(one.seconds for one in rounds)), "An erasure round", note))
    if run is not None and run.requests:
        note = f"of {run.tally.filed:,}, within {run.scenario.policy.deadline_days:g} days of filing"
        found.append(Tile(f"{run.tally.on_time:,}", "Requests on time", note))
    elif rounds:
        clients = f"{median(len(one.contacted) for one in rounds):g}"
        found.append(Tile(clients, "Clients contacted", f"of {trial.shards:,}, in the median erasure round"))
    return found
