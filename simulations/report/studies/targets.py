"""The quality checks and the speed ratios, each beside its target."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from simulations.experiment.intervals import estimate
from simulations.report.formats import byte_size, duration, percent, plus_minus
from simulations.report.studies.output import show
from simulations.report.tables import TextTable
from simulations.studies.quality import CheckResult
from simulations.studies.speed.timing import Ratio

_CAPTIONS = {
    "tables": "AUROC against Euclidean distance",
    "shards": "AUROC against Euclidean distance, by partition",
    "synthetic": "Synthetic sets",
    "published": "Recall against the best cell of the paper's Table III",
    "nca": "AUROC against NCA",
    "others": "AUROC against Euclidean distance, on further tables",
    "tiny": "AUROC against Euclidean distance, from tiny sites",
    "rare": "AUROC against Euclidean distance, with a rare outcome",
    "mask": "AUROC against mask=0",
    "aggregation": "AUROC of gradient weighting against the mean of the shards' discriminants",
    "shuffled": "AUROC against Euclidean distance with shuffled labels, where there must be no gain",
    "curves": "AUROC of curves against exact",
    "prediction": "AUROC of the risks under curves, against the better of logistic regression and boosting",
}


def show_quality(groups: Mapping[str, Sequence[CheckResult]], about: dict[str, Any], as_json: bool) -> None:
    checks = [{"group": name} | _check_json(one) for name, group in groups.items() for one in group]
    titles = ("Case", "Seeds", "Queries", "Score", "Reference", "Difference", "Target", "Met")
    tables = [TextTable(titles, [*map(_check_cells, ones)], _CAPTIONS[name]) for name, ones in groups.items()]
    closing = "Percent: mean ± 95% interval. A target marked ~ is met if the interval reaches it."
    if about["quick"]:
        closing += "\nThe targets are for the full run: so few queries move a difference by a point or more."
    show({**about, "checks": checks}, [*tables, closing], as_json)


def show_speed(ratios: Sequence[Ratio], table: str, quick: bool, machine: str, as_json: bool) -> None:
    rows = [asdict(one) | {"ratio": one.value, "met": one.met} for one in ratios]
    caption = f"Table: {table}; {machine}." + " The targets are for the full sizes." * quick
    titles = ("Ratio", "First", "Second", "Measured", "Target", "Met")
    shown = TextTable(titles, [*map(_ratio_cells, ratios)], caption)
    show({"table": table, "quick": quick, "machine": machine, "ratios": rows}, [shown], as_json)


def _check_json(one: CheckResult) -> dict[str, Any]:
    found = one.difference
    return {
        "case": one.check.title,
        "score": one.check.score,
        "queries": one.queries,
        "values": one.values,
        "references": one.references,
        "difference": found and asdict(found),
        "target": one.check.target,
        "within_interval": one.check.within_interval,
        "at_most": one.check.at_most,
        "met": one.met,
    }


def _check_cells(one: CheckResult) -> tuple[str, ...]:
    means = (percent(found.mean if found else None) for found in map(estimate, (one.values, one.references)))
    bound = "~" * one.check.within_interval + ("≤" if one.check.at_most else "≥")
    target = f"{bound} {100 * one.check.target:+.1f}"
    sizes, gain = (f"{len(one.values)}", f"{one.queries:,}"), plus_minus(one.difference, signed=True)
    return (one.check.title, *sizes, *means, gain, target, "yes" if one.met else "NO")


def _ratio_cells(one: Ratio) -> tuple[str, ...]:
    amount = duration if one.unit == "seconds" else byte_size
    target = f"{'≥' if one.bound == 'at least' else '≤'} {one.target:,g}×"
    sides = amount(one.numerator), amount(one.denominator)
    return (one.title, *sides, f"{one.value:,.2f}×", target, "yes" if one.met else "NO")
