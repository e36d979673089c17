"""A run's predicted risks: beside the pooled references, and with each site left out."""

from functools import partial

from pateraser_fl import Schema
from simulations.experiment.clinical import RiskScores
from simulations.experiment.measures import auroc_estimate
from simulations.experiment.result import TrialResult
from simulations.report.document import Block, Plot, Table
from simulations.report.formats import UNDEFINED, counted, plus_minus
from simulations.report.run.plots import calibration_plot
from simulations.report.run.sites import FEWEST_DESCRIBED, shortened

_REFERENCES = {
    "logistic": "Pooled logistic regression",
    "boosting": "Pooled gradient boosting",
}
_SCORE_TITLES = ("AUROC (%)", "Brier score", "Calibration slope")


def prediction_blocks(trial: TrialResult) -> list[Block]:
    """The scores and the calibration of `--predict`."""
    prediction = trial.checks.prediction
    if prediction is None:
        return []
    vote = prediction.vote
    rows = [("Vote of similar patients", *_score_cells(vote), "")]
    for name, risks in prediction.references.items():
        lead = plus_minus(auroc_estimate(vote, risks), signed=True)
        rows.append((_REFERENCES[name], *_score_cells(risks), lead))
    schema = trial.settings.schema
    event = _event(schema, vote)
    size = (
        f"{counted(vote.queries, 'held-out row')} with {counted(vote.class_queries[event], 'event')} "
        f"({schema.label} = {schema.classes[event]}); "
        "± gives a 95% interval"
    )
    caption = (
        "A risk is the outcome's share among the most similar training rows of all sites "
        f"({prediction.median_voters:,} for the median patient); the references are fitted to the same "
        "rows, pooled. The held-out rows are in equal parts by risk, those of all classes together if there "
        "are more than two. On the diagonal, where the slope is 1, the outcome is as frequent as predicted. "
        "Bars are 95% intervals."
    )
    return [
        Table(("Risks", *_SCORE_TITLES, "The vote's lead"), rows, size),
        Plot(partial(calibration_plot, prediction), caption),
    ]


def left_out_blocks(trial: TrialResult) -> list[Block]:
    """The scores of `--leave-site-out`, the largest site first."""
    left_out = trial.checks.left_out
    if left_out is None:
        return []
    if left_out.overall is None:
        return ["No site could be scored without it."]
    scored = [
        (name, risks)
        for name, risks in left_out.sites.items()
        if risks and risks.queries >= FEWEST_DESCRIBED
    ]
    scored.sort(key=lambda item: -item[1].queries)
    schema = trial.settings.schema
    event = _event(schema, left_out.overall)
    rows = [
        (
            name,
            f"{risks.queries:,}",
            f"{risks.class_queries[event]:,}",
            f"{risks.class_expected[event]:,.0f}",
            *_score_cells(risks),
        )
        for name, risks in [("All sites", left_out.overall), *scored]
    ]
    table = Table(
        ("Site left out", "Rows", "Events", "Expected", *_SCORE_TITLES),
        rows,
        f"Risks from the other sites alone; events are {schema.label} = {schema.classes[event]}",
    )
    blocks = shortened(table, "row")
    blocks.append(
        "Where the events are far from those expected, risks need recalibrating for that site."
    )
    unlisted = len(left_out.sites) - len(scored)
    if unlisted:
        sites = counted(unlisted, "site")
        blocks.append(
            f"Not listed, having under {FEWEST_DESCRIBED} rows or no model without them: {sites}."
        )
    return blocks


def _event(schema: Schema, risks: RiskScores) -> int:
    """The class to count: the schema's event, or of more than two classes the rarest that has rows."""
    return min(schema.events, key=lambda label: risks.class_queries[label] or risks.queries)


def _score_cells(risks: RiskScores) -> tuple[str, str, str]:
    slope = UNDEFINED if risks.calibration_slope is None else f"{risks.calibration_slope:.2f}"
    return plus_minus(auroc_estimate(risks)), f"{risks.brier:.4f}", slope
