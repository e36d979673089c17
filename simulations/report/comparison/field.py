"""The table that a paper on unlearning prints, one for each experiment of a comparison."""

from collections.abc import Iterator

from simulations.experiment.forgetting import field_measures
from simulations.report.document import Table
from simulations.report.formats import byte_size, plus_minus
from simulations.studies.entries import Entries, Entry

_LEVEL = 0.05
_NOTES = {
    "Method": "",
    "Verdict": "",
    "Forget": "Forget, Retain, Test: {} on the forgotten, retained and held-out patients.",
    "Retain": "",
    "Test": "",
    "Rival": "Rival: test accuracy of a retraining stopped at the same bytes.",
    "MIA": "MIA: membership AUC, forgotten against held-out.",
    "Plant": "Plant: the planted signal.",
    "Gap": "Gap: mean absolute gap to the retrained model above.",
    "Sent": "Sent: for a request.",
}
"""By column, in their order."""


def field_tables(comparison: Entries) -> Iterator[Table]:
    """Methods stand under the original and the retrained model that they share, the nearest first."""
    for experiment, entries in comparison.experiments.items():
        if not any(entry.verdict for entry in entries):
            continue
        finished = [entry for entry in entries if entry.finished]
        families = {repr(rows): rows for rows in map(_reference_rows, finished)}
        for entry in sorted(finished, key=Entry.rank):
            families[repr(_reference_rows(entry))].append(_method_row(entry))
        rows = [row for family in families.values() for row in family]
        rows += [
            {"Method": one.line_name, "Verdict": one.status} for one in entries if not one.finished
        ]

        titles = [title for title in _NOTES if any(row.get(title) for row in rows)]
        note = " ".join(filter(None, map(_NOTES.get, titles)))
        note = note.format("concordance" if entries[0].settings.schema.time else "accuracy")
        tests = sum(len(entry.p_values) for entry in entries)
        if tests:
            note += (
                f" *: differs from retrained (paired t tests, Holm's correction for {tests}, "
                f"p < {_LEVEL})."
            )
        yield Table(
            titles,
            [[row.get(title, "–") for title in titles] for row in rows],
            f"Unlearning against retraining (%){experiment and ', '}{experiment}",
            text_columns=2,
            note=note,
            breaks=[
                at for at, row in enumerate(rows) if at and "Sent" not in row and not row["Verdict"]
            ],
        )


def _reference_rows(entry: Entry) -> list[dict[str, str]]:
    return [
        _row(entry, "original"),
        _row(entry, "retrained") | {"Sent": byte_size(entry.mean("retrain_bytes"))},
    ]


def _method_row(entry: Entry) -> dict[str, str]:
    row = _row(entry, "unlearned")
    for title, name in field_measures(entry.settings.schema).items():
        if entry.p_values.get(name, 1) < _LEVEL:
            row[title] = "*" + row[title]
    return row | {
        "Method": entry.line_name,
        "Verdict": entry.verdict or "–",
        "Gap": plus_minus(entry.estimate("mean_gap"), digits=1),
        "Sent": byte_size(entry.mean("erasure_bytes")),
    }


def _row(entry: Entry, model: str) -> dict[str, str]:
    """The cells of that model, without those that were not measured."""
    measures = field_measures(entry.settings.schema)
    means = {title: entry.mean(f"{name}_{model}") for title, name in measures.items()}
    if model == "unlearned":
        means["Rival"] = entry.mean("same_cost_accuracy")
    cells = {title: f"{100 * mean:.1f}" for title, mean in means.items() if mean is not None}
    return {"Method": model.title(), "Verdict": "", **cells}
