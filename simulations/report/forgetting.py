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
_TITLES = {
    "backdoor": "Backdoor success",
    "canary": "Canary's share of distance",
    "forget_accuracy": "Accuracy on the forgotten",
    "forget_auroc": "AUROC on the forgotten",
    "matching_accuracy": "Accuracy on matching held-out patients",
    "matching_auroc": "AUROC on matching held-out patients",
    "retain_accuracy": "Accuracy on the retained",
    "retain_auroc": "AUROC on the retained",
    "test_accuracy": "Accuracy on the held-out",
    "test_auroc": "AUROC on the held-out",
    "staying_accuracy": "Accuracy on held-out patients like those who stay",
    "staying_auroc": "AUROC on held-out patients like those who stay",
    "relearning": "Accuracy on the forgotten while relearning",
    "probe": "Probe: votes for a forgotten row's own class",
    "membership_auc": "Membership AUC",
    "membership": "Membership by loss",
    "neighbours": "Neighbours shared with retraining",
    "distance": "Distance to retraining, × 100",
}


def measure_titles(records: Records, plant: str | None) -> dict[str, str]:
    """The title of each measure that was taken on all three models, the most telling first.

    Args:
        plant: the kind of signal that was planted, if any.
    """
    taken = [name for name in SIDE_BY_SIDE if records.distinct(f"{name}_gap")]
    return {
        name: _TITLES[str(plant).partition(":")[0] if name == "plant" else name] for name in taken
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
        cells["Reading"] = (name in EVIDENCE and judge(forgetting.records, name)) or ""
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
