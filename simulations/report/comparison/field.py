"""The table that a paper on unlearning prints, one for each experiment of a comparison."""

from collections.abc import Iterator, Sequence

from simulations.report.document import Table
from simulations.report.formats import byte_size, plus_minus
from simulations.studies.entries import Entries, Entry

_LEVEL = 0.05
_COLUMNS = {
    "Forget": "forget_accuracy_{}",
    "Retain": "retain_accuracy_{}",
    "Test": "test_accuracy_{}",
    "Rival": "same_cost_accuracy",
    "MIA": "membership_auc_{}",
    "Plant": "plant_{}",
}
"""Each title's measure, where the braces stand for the model."""
_MEANINGS = {
    "Forget": "Forget, Retain, Test: accuracy on the forgotten, retained and held-out patients.",
    "Rival": "Rival: test accuracy of a retraining stopped at the same bytes.",
    "MIA": "MIA: membership AUC, forgotten against held-out.",
    "Plant": "Plant: the planted signal.",
    "Gap": "Gap: mean absolute gap to the retrained model above.",
    "Sent": "Sent: for a request.",
}
_NONE = "–"
_FIRST_CELLS = ("Original", "")


def field_tables(comparison: Entries) -> Iterator[Table]:
    """Methods stand under the original and the retrained model that they share, the nearest first."""
    for experiment, entries in comparison.experiments.items():
        if not any(entry.verdict for entry in entries):
            continue
        columns = {
            title: pattern
            for title, pattern in _COLUMNS.items()
            if any(entry.distinct(pattern.format("unlearned")) for entry in entries)
        }
        titles = ["Method", "Verdict", *columns, "Gap", "Sent"]
        patterns = list(columns.values())

        families: dict[tuple[tuple[str, ...], ...], list[Sequence[str]]] = {}
        for entry in entries:
            if entry.finished:
                families[_reference_rows(entry, patterns)] = []
        unfinished = []
        for entry in sorted(entries, key=Entry.rank):
            if entry.finished:
                families[_reference_rows(entry, patterns)].append(_method_row(entry, patterns))
            else:
                unfinished.append([entry.line_name, entry.status, *(_NONE for _ in titles[2:])])
        rows = [row for references, own in families.items() for row in (*references, *own)]

        notes = [_MEANINGS[title] for title in titles if title in _MEANINGS]
        tests = sum(len(entry.p_values) for entry in entries)
        if tests:
            notes.append(
                f"*: differs from retrained (paired t tests, Holm's correction for {tests}, "
                f"p < {_LEVEL})."
            )
        caption = f"Unlearning against retraining (%){experiment and ', '}{experiment}"
        breaks = [number for number, row in enumerate(rows) if number and row[:2] == _FIRST_CELLS]
        yield Table(titles, rows + unfinished, caption, 2, " ".join(notes), breaks)


def _reference_rows(entry: Entry, patterns: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    retraining = byte_size(entry.mean("retrain_bytes"))
    rows = []
    for model, sent in (("original", _NONE), ("retrained", retraining)):
        cells = [
            _cell(entry, pattern.format(model)) if "{}" in pattern else _NONE
            for pattern in patterns
        ]
        rows.append((model.title(), "", *cells, _NONE, sent))
    return tuple(rows)


def _method_row(entry: Entry, patterns: Sequence[str]) -> list[str]:
    cells = []
    for pattern in patterns:
        differs = entry.p_values.get(pattern.removesuffix("_{}"), 1) < _LEVEL
        cells.append(("*" if differs else "") + _cell(entry, pattern.format("unlearned")))
    return [
        entry.line_name,
        entry.verdict or _NONE,
        *cells,
        plus_minus(entry.estimate("mean_gap"), digits=1),
        byte_size(entry.mean("erasure_bytes")),
    ]


def _cell(entry: Entry, measure: str) -> str:
    mean = entry.mean(measure)
    return _NONE if mean is None else f"{100 * mean:.1f}"
