"""The paper's tables and figures as text, with the published figures beside the measured ones."""

from collections.abc import Callable

from simulations import paper_published as published
from simulations.comparison.formats import SCORE_TITLES, counted, duration, plus_minus
from simulations.comparison.tables import TextTable
from simulations.paper_experiments import SCORED
from simulations.paper_runs import Results

_KEYS = ("recall_at_1", "recall_at_2", "auroc")


def paper_tables(results: Results) -> list[TextTable]:
    """The tables of the experiments that were run."""
    makers: list[tuple[str, Callable[[Results], TextTable]]] = [
        ("table2", _times),
        ("table2", _speed_ups),
        ("table3", _scores),
        ("table3", _margins),
        ("retraining", _verdicts),
        ("figure1a", lambda some: _curves(some, "shards", "Figure 1 (a). Time to erase one patient")),
        ("figure1b", lambda some: _curves(some, "shards", "Figure 1 (b). Recall@1")),
        ("figure2a", lambda some: _curves(some, "erased", "Figure 2 (a). Time to erase them in one request")),
        ("figure2b", lambda some: _curves(some, "erased", "Figure 2 (b). Recall@1 afterwards")),
    ]
    return [make(some) for name, make in makers if (some := results.where(experiment=name)).records]


def scope(results: Results) -> str:
    """How many splits and queries stand behind some scores."""
    seeds = len(results.distinct("seed"))
    spread = f"mean ± 95% interval over {seeds} splits" if seeds > 1 else "one split"
    return f"{spread}, at most {counted(max(results.values('queries')), 'held-out patient')} a split"


def _times(results: Results) -> TextTable:
    rows = [
        [
            dataset,
            f"{share:.0%}",
            " / ".join(f"{seconds:g} s" for seconds in _published_seconds(dataset, share)),
            *map(duration, results.where(dataset=dataset, share=share).values("seconds")),
        ]
        for dataset in results.distinct("dataset")
        for share in results.distinct("share")
    ]
    titles = ("Data set", "Training", "Published", *SCORED)
    caption = (
        f"Table II. Time to erase one patient, {published.SHARDS} shards; published: Retrain / PatEraser"
    )
    return TextTable(titles, rows, caption)


def _speed_ups(results: Results) -> TextTable:
    share, rows = max(results.values("share")), []
    for dataset in results.distinct("dataset"):
        cells = {one["method"]: one for one in results.where(dataset=dataset, share=share).records}
        slow, fast = _published_seconds(dataset, share)
        ratios = [cells["retrain"]["seconds"] / cells[name]["seconds"] for name in ("paper", "exact")]
        ratios += [cells[name]["training_seconds"] / cells[name]["seconds"] for name in ("paper", "exact")]
        rows.append([dataset, f"{int(slow / fast)}×", *(f"{ratio:.1f}×" for ratio in ratios)])
    titles = (
        "Data set",
        "Published",
        "paper : retrain",
        "exact : retrain",
        "paper : itself",
        "exact : itself",
    )
    caption = f"Speed-up at {share:.0%}, over retrain and over training all of the method's own shards again"
    return TextTable(titles, rows, caption)


def _published_seconds(dataset: str, share: float) -> list[float]:
    at = published.TRAINING_SHARES.index(share)
    return [published.SECONDS[dataset][method][at] for method in ("retrain", "paper")]


def _scores(results: Results) -> TextTable:
    rows = []
    for dataset in results.distinct("dataset"):
        for method in results.distinct("method"):
            printed = [f"{value:.2f}" for value in published.RECALL.get(dataset, {}).get(method, ())] or [
                "",
                "",
            ]
            measured = [plus_minus(results.where(dataset=dataset, method=method).mean(key)) for key in _KEYS]
            rows.append([dataset, method, printed[0], measured[0], printed[1], *measured[1:]])
    titles = ("Data set", "Method", "Published", "Recall@1", "Published", "Recall@2", "AUROC")
    return TextTable(titles, rows, f"Table III. Scores in percent: {scope(results)}", text_columns=2)


def _margins(results: Results) -> TextTable:
    rows = []
    for dataset in results.distinct("dataset"):
        some, printed = results.where(dataset=dataset), published.RECALL.get(dataset, {})
        for other in ("retrain", "average", "random", "exact", "euclidean"):
            claimed = f"{printed['paper'][0] - printed[other][0]:+.2f}" if other in printed else ""
            margins = [some.where(method="paper").minus(some.where(method=other), key) for key in _KEYS]
            rows.append([dataset, other, claimed, *(plus_minus(one, signed=True) for one in margins)])
    titles = ("Data set", "paper minus", "Published Recall@1", *(SCORE_TITLES[key] for key in _KEYS))
    return TextTable(titles, rows, "The paper's ranking: differences on the same splits", text_columns=2)


def _verdicts(results: Results) -> TextTable:
    rows = [
        [
            one["dataset"],
            one["method"],
            f"{one['erased']:,}",
            *("yes" if one[key] else "no" for key in ("equals_replay", "equals_retrain")),
            f"{one['distance_to_retrain']:.2g}",
        ]
        for one in results.records
    ]
    titles = (
        "Data set",
        "Method",
        "Erased",
        "Equal given partition and scaler",
        "Equal to a rerun",
        "Distance",
    )
    return TextTable(titles, rows, "Erasure against retraining, seed 0", text_columns=2)


def _curves(results: Results, along: str, caption: str) -> TextTable:
    points, timed = results.distinct(along), "seconds" in results.records[0]

    def cell(some: Results) -> str:
        if not some.records:
            return ""
        return (
            duration(some.values("seconds")[0]) if timed else plus_minus(some.mean("recall_at_1"), digits=1)
        )

    rows = [
        [
            dataset,
            method,
            *(cell(results.where(dataset=dataset, method=method, **{along: x})) for x in points),
        ]
        for dataset in results.distinct("dataset")
        for method in results.distinct("method")
    ]
    titles = ("Data set", "Method", *(f"{point:,} {along}" for point in points))
    return TextTable(titles, rows, caption if timed else f"{caption}: {scope(results)}", text_columns=2)
