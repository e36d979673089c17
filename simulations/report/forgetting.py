"""What was forgotten, in the words and cells that a run and a comparison share."""

from simulations.experiment.forgetting import SIDE_BY_SIDE, Forgetting, judge
from simulations.experiment.records import Records
from simulations.report.document import Block, Table
from simulations.report.formats import UNDEFINED, percent, plus_minus

HOW_TO_READ = (
    "The gap is unlearned less retrained: near zero is best, and lower is not better. The noise floor is the "
    "size of the gap between two retrainings with different random draws. A measure is inconclusive about "
    "forgetting where original and retrained differ by no more than that."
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
    return {name: _TITLES[str(plant) if name == "plant" else name] for name in taken}


def side_by_side(records: Records, measure: str) -> dict[str, str]:
    """One measure's cells, by the titles of their columns."""
    return {
        "Original": plus_minus(records.estimate(f"{measure}_original")),
        "Unlearned": plus_minus(records.estimate(f"{measure}_unlearned")),
        "Retrained": plus_minus(records.estimate(f"{measure}_retrained")),
        "Gap": plus_minus(records.estimate(f"{measure}_gap"), signed=True),
        "Noise floor": percent(records.mean(f"{measure}_noise")),
        "Reading": str(judge(records, measure) or UNDEFINED),
    }


def forgetting_blocks(forgetting: Forgetting, plant: str | None) -> list[Block]:
    """One run's tables, with what explains them. Empty if it measured none of this."""
    blocks: list[Block] = []
    rows = []
    for name, title in measure_titles(forgetting.records, plant).items():
        cells = side_by_side(forgetting.records, name)
        rows.append([title, *cells.values()])
    if rows:
        blocks += [Table(["Measure (%)", *cells], rows, "What was forgotten"), HOW_TO_READ]
    closed = forgetting.measures.get("distance_closed")
    if rows and closed:
        blocks.append(
            f"Unlearning closed {closed:z.0%} of the distance from original to retrained."
        )
    own = [
        (name, UNDEFINED if value is None else f"{value:.4g}")
        for name, value in forgetting.own.items()
    ]
    if own:
        blocks.append(Table(("Your measure", "Value"), own))
    return blocks
