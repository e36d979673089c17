"""The reports of `quality` and `benchmark`."""

from collections.abc import Mapping, Sequence

from simulations.report.document import Report, Section, Table
from simulations.report.formats import byte_size, duration, percent, plus_minus
from simulations.studies.quality import CheckResult
from simulations.studies.speed.timing import Ratio

_CAPTIONS = {
    "tables": "AUROC against Euclidean distance",
    "shards": "AUROC against Euclidean distance, by partition",
    "synthetic": "Synthetic sets, against Euclidean distance",
    "published": "Recall against the best cell of the paper's Table III",
    "nca": "AUROC against NCA",
    "others": "AUROC against Euclidean distance, on further tables",
    "tiny": "AUROC against Euclidean distance, from tiny sites",
    "rare": "AUROC against Euclidean distance, with a rare outcome",
    "mask": "AUROC against mask=0",
    "aggregation": "AUROC of gradient weighting against the mean of the shards' discriminants",
    "shuffled": "AUROC against Euclidean distance, with shuffled labels that leave nothing to learn",
    "curves": "AUROC of curves against exact",
    "prediction": "AUROC of the risks under curves, against the better of logistic regression and boosting",
    "extremes": "The mean risk of the 2% with the highest, against the share observed among them",
    "unlike": "Held-out patients who get a risk",
    "survival": "Concordance of the risks, on the published splits",
}


def quality_report(groups: Mapping[str, Sequence[CheckResult]]) -> Report:
    """A table for each group of checks."""
    titles = ("Case", "Seeds", "Queries", "Score", "Reference", "Difference")
    sections = [
        Section(_CAPTIONS[name], [Table(titles, list(map(_check_cells, results)))])
        for name, results in groups.items()
    ]
    return Report(
        "Quality", sections, subtitle="In percent: means ± half the 95% interval, paired by seed."
    )


def _check_cells(result: CheckResult) -> list[str]:
    return [
        result.case,
        str(len(result.values)),
        f"{result.queries:,}",
        *(percent(found.mean if found else None) for found in result.means),
        plus_minus(result.difference, signed=True),
    ]


def speed_report(ratios: Sequence[Ratio], table: str, machine: str) -> Report:
    """Each ratio beside its two sides, as measured on that table and machine."""
    rows = []
    for ratio in ratios:
        show = duration if ratio.unit == "seconds" else byte_size
        rows.append(
            [ratio.title, show(ratio.numerator), show(ratio.denominator), f"{ratio.value:,.2f}×"]
        )
    section = Section(
        "Speed and scale", [Table(("What is compared", "First", "Second", "Ratio"), rows)]
    )
    return Report("Benchmark", [section], subtitle=f"Table: {table}; {machine}.")
