"""The top of a run's report: the verdict and the headline figures."""

from collections.abc import Sequence
from statistics import median
from typing import Literal

from pateraser_fl.methods import method_name
from simulations import findings
from simulations.comparison.formats import counted, duration, percent
from simulations.report.page import Tile, Verdict
from simulations.scenarios import summary
from simulations.scenarios.ledger import ScenarioRun
from simulations.site_results import site_means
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
    if (
        trial.after
        and (ours := trial.after.learned.auroc) is not None
        and (plain := trial.after.euclidean.auroc) is not None
    ):
        found.append(
            Tile(
                percent(ours),
                "AUROC (%)",
                f"{findings.points(ours - plain)} points against Euclidean distance",
            )
        )
    means, compared = site_means(trial.site_results, lambda scores: scores.auroc, ("federated", "alone"))
    if means:
        change = findings.points(means["federated"] - means["alone"])
        found.append(
            Tile(
                change,
                "Gain from joining",
                f"AUROC points against training alone, over {counted(compared, 'site')}",
            )
        )
    if rounds := findings.working_rounds(trial):
        whole = duration(findings.retraining_seconds(trial))
        found.append(
            Tile(
                duration(median(one.seconds for one in rounds)),
                "An erasure round",
                f"against {whole} to retrain everything",
            )
        )
    if run is not None and run.requests:
        limit = run.scenario.policy.deadline_days
        found.append(
            Tile(
                f"{run.tally.on_time:,} of {run.tally.filed:,}",
                "Requests on time",
                f"complete within {limit:g} days of filing",
            )
        )
    elif rounds:
        clients = f"{median(len(one.contacted) for one in rounds):g} of {trial.shards:,}"
        found.append(Tile(clients, "Clients contacted", "in the median erasure round"))
    return found
