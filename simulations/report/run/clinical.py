"""A run's predicted risks: beside the pooled references, and with each site left out."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pateraser_fl.scoring import score_name
from simulations.experiment.clinical import PredictionResult, RiskScores
from simulations.experiment.held_out import FEWEST_DESCRIBED
from simulations.experiment.measures import auroc_estimate
from simulations.experiment.result import TrialResult
from simulations.report.document import Block, Plot, Table
from simulations.report.formats import UNDEFINED, counted, plus_minus
from simulations.report.plots import BLUE, INK, add_legend, new_figure
from simulations.report.run.sites import shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REFERENCES = {
    "logistic": "Pooled logistic regression",
    "boosting": "Pooled gradient boosting",
    "cox": "Pooled Cox regression",
}
_BIN_KEYS = ("risk", "rows", "observed", "low", "high")


def prediction_blocks(trial: TrialResult) -> list[Block]:
    """The scores and the calibration of `--predict`."""
    prediction = trial.checks.prediction
    if prediction is None:
        return []
    own = prediction.vote
    models = {"The federation": own}
    models |= {_REFERENCES[name]: risks for name, risks in prediction.references.items()}
    table = _table("Risks", models, trial)
    leads = [
        f"{plus_minus(auroc_estimate(own, risks), signed=True)} over {_REFERENCES[name]}"
        for name, risks in prediction.references.items()
    ]
    caption = (
        "A risk is a smooth curve on the learned score, corrected by the most similar training rows "
        f"({prediction.median_voters:,} for the median patient); the references are fitted to the same "
        "rows, pooled. The held-out rows are in equal parts by risk, those of all classes together if there "
        "are more than two. On the diagonal, where the slope is 1, the outcome is as frequent as predicted. "
        "Bars are 95% intervals."
    )
    plot = Plot(partial(_calibration_plot, prediction), caption)
    return [table, f"The federation's lead: {'; '.join(leads)}.", plot]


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
    sites = dict([("All sites", left_out.overall), *scored])
    blocks = shortened(_table("Site left out", sites, trial), "row")
    blocks.append(
        "Each site's risks come from the other sites alone. Where the events are far from those expected, "
        "they need recalibrating for that site."
    )
    unlisted = len(left_out.sites) - len(scored)
    if unlisted:
        blocks.append(
            f"Not listed, having under {FEWEST_DESCRIBED} rows or no model without them: "
            f"{counted(unlisted, 'site')}."
        )
    return blocks


def clinical_json(trial: TrialResult) -> dict[str, Any]:
    """The keys `prediction` and `leave_site_out`, where they were measured."""
    results = {}
    if prediction := trial.checks.prediction:
        results["prediction"] = _risks_json(prediction.vote) | {
            "horizon": trial.horizon,
            "median_voters": prediction.median_voters,
            "references": {
                name: _risks_json(risks) for name, risks in prediction.references.items()
            },
        }
    if left_out := trial.checks.left_out:
        results["leave_site_out"] = _risks_json(left_out.overall) | {
            "horizon": trial.horizon,
            "sites": [
                {"name": name, **_risks_json(risks)} for name, risks in left_out.sites.items()
            ],
        }
    return results


def _risks_json(risks: RiskScores | None) -> dict[str, Any]:
    found = auroc_estimate(risks) if risks else None
    results = {
        "auroc": risks and risks.auroc,
        "auroc_interval": [found.low, found.high] if found and found.low is not None else None,
        "brier": risks and risks.brier,
        "calibration_slope": risks and risks.calibration_slope,
        "queries": risks.queries if risks else 0,
    }
    if risks is None:
        return results
    return results | {
        "class_queries": risks.class_queries,
        "class_observed": [share.risk * risks.queries for share in risks.class_observed],
        "class_expected": risks.class_expected,
        "calibration": list(map(_bin_json, risks.bins)),
        "top": _bin_json(risks.top),
    }


def _bin_json(part: tuple[float, ...]) -> dict[str, float]:
    _, rows, observed, *_ = part
    return dict(zip(_BIN_KEYS, part, strict=True), events=round(rows * observed))


def _table(title: str, scores: dict[str, RiskScores], trial: TrialResult) -> Table:
    schema = trial.settings.schema
    # Of more than two classes, the rarest that has rows is counted.
    first = next(iter(scores.values()))
    event = min(schema.events, key=lambda label: first.class_queries[label] or first.queries)
    rows = [
        (
            name,
            f"{risks.queries:,}",
            f"{risks.class_observed[event].risk * risks.queries:,.0f}",
            f"{risks.class_expected[event]:,.0f}",
            plus_minus(auroc_estimate(risks)),
            f"{risks.brier:.4f}",
            UNDEFINED if risks.calibration_slope is None else f"{risks.calibration_slope:.2f}",
        )
        for name, risks in scores.items()
    ]
    score = score_name(schema)
    titles = ("Rows", "Events", "Expected", f"{score} (%)", "Brier score", "Calibration slope")
    by = f"{trial.by_horizon}, by Kaplan-Meier" if trial.horizon else ""
    caption = f"Events are {schema.label} = {schema.classes[event]}{by}; ± gives a 95% interval"
    return Table((title, *titles), rows, caption)


def _calibration_plot(prediction: PredictionResult) -> "Figure":
    figure, (axes,) = new_figure(4.4)
    risk, _, observed, low, high = 100 * np.array(prediction.vote.bins).T
    axes.plot(risk, observed, "o-", linewidth=2, zorder=3, label="The federation")
    axes.vlines(risk, low, high, color=BLUE)
    for name, reference in prediction.references.items():
        risk, _, observed, *_ = 100 * np.array(reference.bins).T
        axes.plot(risk, observed, ".-", linewidth=1, label=name.title())
    limits = (0, min(100, max(*axes.get_xlim(), *axes.get_ylim())))
    axes.plot(limits, limits, "--", color=INK, linewidth=1, label="Ideal")
    axes.set(xlim=limits, ylim=limits, xlabel="Predicted risk (%)", ylabel="Observed (%)")
    return add_legend(figure)
