"""What was forgotten, in the words and cells that a run and a comparison share."""

import math

from simulations.experiment.forgetting import SIDE_BY_SIDE, Forgetting
from simulations.experiment.intervals import estimate
from simulations.experiment.records import Records
from simulations.experiment.verdicts import EVIDENCE, judge, verdict_of
from simulations.report.document import Block, Table
from simulations.report.formats import UNDEFINED, percent, plus_minus

HOW_TO_READ = (
    "The gap is the size of unlearned less retrained: near zero is best, and a lower score is not better. "
    "Retrainings is the mean and standard deviation of several, from other starting weights or seeds; "
    "a model that equals its own retraining needs none. A measure is inconclusive where it cannot tell the "
    "original from those. Forgot means that the gap is one that retrainings have too, and surely under half "
    "of the original's. Harmed means clearly worse predictions for the patients and classes that stay."
)
_PLANTS = {"backdoor": "Backdoor success", "canary": "Canary's share of distance"}


def measure_titles(records: Records, plant: str | None) -> dict[str, str]:
    """The title of each measure that was taken on all three models, the most telling first.

    Args:
        plant: the kind of signal that was planted, if any.
    """
    return {
        name: title or _PLANTS[str(plant).partition(":")[0]]
        for name, title in SIDE_BY_SIDE.items()
        if records.distinct(f"{name}_gap")
    }


def side_by_side(records: Records, measure: str) -> dict[str, str]:
    """One measure's cells, by the titles of their columns."""
    sizes = [gap and abs(gap) for gap in records.values(f"{measure}_gap")]
    spread = records.mean(f"{measure}_noise")
    retrainings = f"{percent(records.mean(f'{measure}_reference'))}, SD {percent(spread)}"
    return {
        "Original": plus_minus(records.estimate(f"{measure}_original")),
        "Unlearned": plus_minus(records.estimate(f"{measure}_unlearned")),
        "Retrained": plus_minus(records.estimate(f"{measure}_retrained")),
        "Gap": plus_minus(estimate(sizes, (0, math.inf if measure == "distance" else 1))),
        "Retrainings": UNDEFINED if spread is None else retrainings,
    }


def forgetting_blocks(forgetting: Forgetting, plant: str | None, score: str) -> list[Block]:
    """One run's tables, with what explains them. Empty if it measured none of this."""
    blocks: list[Block] = []
    rows = []
    for name, title in measure_titles(forgetting.records, plant).items():
        cells = side_by_side(forgetting.records, name)
        cells["Reading"] = (name in EVIDENCE and judge(forgetting.records, name)) or UNDEFINED
        rows.append([title.replace("AUROC", score), *cells.values()])
    if rows:
        caption = f"What was forgotten (verdict: {verdict_of(forgetting.records)})"
        blocks += [Table(["Measure (%)", *cells], rows, caption), HOW_TO_READ]
    own = [
        (name, UNDEFINED if value is None else f"{value:.4g}")
        for name, value in forgetting.own.items()
    ]
    if own:
        blocks.append(Table(("Your measure", "Value"), own))
    return blocks
