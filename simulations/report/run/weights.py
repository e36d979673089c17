"""What a run's final model weighs: each feature of a linear model, or the curves of method `curves`."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pateraser_fl import Cohort
from pateraser_fl.arrays import Floats
from pateraser_fl.learning.curves import Curve, column_curves
from simulations.experiment.column_effects import (
    curve_effects,
    curve_importance,
    curve_values,
    feature_weights,
)
from simulations.experiment.result import TrialResult
from simulations.report.document import Block, Plot
from simulations.report.plots import INK, PALETTE, add_legend, label, new_figure, new_panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BARS = 20
_MOST_PANELS = 12
_PANELS_A_ROW = 3


def weight_blocks(trial: TrialResult, cohort: Cohort) -> list[Block]:
    """Plots of the heaviest columns. Curves are drawn over the cohort's values."""
    model = trial.model
    if model is None or cohort.schema.shape:
        return []
    curves = column_curves(model)
    if curves:
        return _curve_blocks(curves, cohort)
    if not model.is_linear:
        return [
            "The model has an encoder, so a feature has no single weight: it depends on the patient."
        ]
    weights = feature_weights(model, trial.settings.schema.feature_names)
    if not weights:
        return []
    caption = (
        "The heaviest features. A weight is how far a difference of one standard deviation sets two patients "
        "apart; Euclidean distance gives each feature 1. It describes the metric, and is no clinical effect."
    )
    return [Plot(partial(_bar_plot, weights, "Weight", 1), caption)]


def _curve_blocks(curves: list[Curve], cohort: Cohort) -> list[Block]:
    """Measurements as curves and yes/no columns as bars, those that move the risk most first."""
    schema = cohort.schema
    names = schema.feature_names
    classes = [schema.classes[label] for label in schema.events]
    if schema.events == (0,):  # the curves are the second class's
        curves = list(map(_opposite, curves))
    # A planted column comes after them.
    curves = [curve for curve in curves if curve.column < len(names)]
    curves.sort(key=lambda curve: -curve_importance(curve, cohort))
    outcome = (
        f"{schema.label} = {classes[0]}" if len(classes) == 1 else "each class against the rest"
    )
    blocks: list[Block] = [
        f"Each column adds to the approximate log odds of {outcome}, and patients are similar when these "
        "parts and their sum are. They are associations, given the other columns, and not causes.",
    ]
    measurements = [curve for curve in curves if not schema.binary[curve.column]]
    if measurements:
        caption = (
            "The measurements that move the risk most. Zero is a patient at the column's centre. Each "
            "curve spans the central 98% of the values, and a dotted line is the effect of a missing value."
        )
        blocks.append(
            Plot(partial(_curves_plot, measurements[:_MOST_PANELS], cohort, classes), caption)
        )
    effects = {
        names[curve.column]: curve.effects[1] - curve.effects[0]
        for curve in curves
        if schema.binary[curve.column]
    }
    if effects:
        caption = (
            "The yes/no columns that move the risk most, and the effect of a yes. Between two categories "
            "of one column, it is the gap between their bars."
        )
        blocks.append(Plot(partial(_bar_plot, effects, "Log odds", 0, classes), caption))
    return blocks


def _opposite(curve: Curve) -> Curve:
    missing = None if curve.missing is None else -curve.missing
    return curve._replace(effects=-curve.effects, missing=missing)


def _curves_plot(curves: list[Curve], cohort: Cohort, classes: Sequence[str]) -> "Figure":
    figure, panels = new_panels(len(curves), _PANELS_A_ROW, 1.9)
    for axes, curve in zip(panels, curves, strict=True):
        values = curve_values(curve, cohort)
        effects = curve_effects(curve, values)
        axes.axhline(0, color=INK, linewidth=0.7)
        for number, (name, colour) in enumerate(zip(classes, PALETTE, strict=False)):
            axes.plot(
                values,
                effects[:, number],
                color=colour,
                linewidth=2,
                label=label(name),
            )
            if curve.missing is not None:
                axes.axhline(curve.missing[number], color=colour, linestyle=":")
        axes.set_xlabel(label(cohort.schema.feature_names[curve.column], 28))
        axes.locator_params(axis="x", nbins=5)
    figure.supylabel("Log odds", size="medium")
    return add_legend(figure) if len(classes) > 1 else figure


def _bar_plot(
    bars: dict[str, Floats] | dict[str, float],
    title: str,
    neutral: float,
    classes: Sequence[str] = ("",),
) -> "Figure":
    """The first names, each with a bar for each class, and a line at the neutral value."""
    names = list(bars)[:_MOST_BARS]
    lengths = np.vstack([bars[name] for name in names])
    classes = classes[: len(PALETTE)]
    height = 0.7 / len(classes)
    figure, (axes,) = new_figure(1.0 + 0.12 * (len(classes) + 1) * len(names))
    for number, name in enumerate(classes):
        places = np.arange(len(names)) - 0.35 + number * height
        axes.barh(places, lengths[:, number], height, align="edge", label=label(name))
    axes.axvline(neutral, color=INK, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(names)), list(map(label, names)))
    axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=title)
    axes.grid(False, axis="y")
    return add_legend(figure) if len(classes) > 1 else figure
