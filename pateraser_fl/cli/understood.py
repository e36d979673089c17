"""What was understood of a table, for the terminal and for JSON."""

from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

from pateraser_fl.data.reading import Reading
from pateraser_fl.data.spelling import listed

_KINDS = {"number": "number", "binary": "0/1", "category": "category"}
_MOST_LINES = 60


def understood_json(reading: Reading) -> dict[str, Any]:
    """Shares are fractions of the labelled rows."""
    cohort, schema = reading.cohort, reading.cohort.schema
    columns, at = [], 0
    for column in schema.columns:
        block = cohort.features[:, at : (at := at + len(column.feature_names))]
        entry: dict[str, Any] = {"name": column.name, "kind": column.kind}
        entry["missing"] = float(np.isnan(block[:, 0]).mean())
        if column.kind == "category":
            entry |= {"categories": list(column.categories), "other": float((block.sum(axis=1) == 0).mean())}
        columns.append(entry)
    counts = np.bincount(cohort.labels, minlength=len(schema.classes)).tolist()
    return {
        "files": dict(reading.files),
        "rows_without_label": reading.rows_read - len(cohort),
        "label": schema.label,
        "classes": dict(zip(schema.classes, counts, strict=True)),
        "id": schema.id_column,
        "site": schema.site_column,
        "columns": columns,
        "left_out": dict(reading.left_out),
    }


def print_understood(reading: Reading, console: Console) -> None:
    facts, schema = understood_json(reading), reading.cohort.schema
    for path, form in list(reading.files.items())[:_MOST_LINES]:
        console.print(f"Read {path} ({form})")
    unlabelled = f", {facts['rows_without_label']:,} left out for no label" * bool(
        facts["rows_without_label"]
    )
    ids = "row numbers" if schema.id_column is None else f"column {schema.id_column}"
    console.print(f"Rows: {reading.rows_read:,}{unlabelled}. Patient ids: {ids}.")
    classes = ", ".join(f"{name} ({count:,})" for name, count in facts["classes"].items())
    rule = f", positive if {', '.join(schema.positive)}" if schema.positive else ""
    console.print(f"Label {schema.label}{rule}: {classes}")
    console.print()

    table = Table(box=None, pad_edge=False, header_style="bold")
    for title in ("column", "kind", "missing", "categories"):
        table.add_column(title, justify="right" if title == "missing" else "left", overflow="fold")
    for column in facts["columns"][:_MOST_LINES]:
        other = f"; other {_share(column['other'])}" if column.get("other") else ""
        categories = listed(column.get("categories", ())) + other
        table.add_row(column["name"], _KINDS[column["kind"]], _share(column["missing"]), categories)
    console.print(table)
    if len(schema.columns) > _MOST_LINES:
        console.print(f"and {len(schema.columns) - _MOST_LINES:,} more, which --json lists")
    by_reason: dict[str, list[str]] = {}
    for name, reason in reading.left_out.items():
        by_reason.setdefault(reason, []).append(name)
    for reason, names in by_reason.items():
        console.print(f"Left out, {reason}: {listed(names, _MOST_LINES)}")
    console.print()


def _share(share: float) -> str:
    return "" if not share else "<0.1%" if share < 0.001 else f"{share:.1%}"
