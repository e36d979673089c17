"""A summary of how a table was read (files, label, columns), for the terminal and for JSON."""

from typing import Any

from rich.console import Console

from pateraser_fl.cli.shell import table
from pateraser_fl.data.reading import Reading
from pateraser_fl.data.spelling import listed

_MOST_LINES = 60
"""About one screen; the JSON holds the rest."""


def understood_json(reading: Reading) -> dict[str, Any]:
    """The summary as plain values. Shares are fractions of the labelled rows."""
    counts = reading.counts
    schema = reading.cohort.schema
    columns = []
    for (column, span), other in zip(schema.spans, counts.other.tolist(), strict=True):
        entry: dict[str, Any] = {
            "name": column.name,
            "kind": column.kind,
            "missing": int(counts.missing[span.start]) / counts.rows,
        }
        if column.kind == "category":
            entry["categories"] = list(column.categories)
            entry["other"] = other / counts.rows
        if column.mark:
            entry["mark"] = column.mark
        columns.append(entry)
    return {
        "files": dict(reading.files),
        "rows_without_label": reading.rows_read - counts.rows,
        "label": schema.label,
        "classes": dict(zip(schema.classes, counts.classes.tolist(), strict=True)),
        "event": schema.classes[schema.events[0]] if len(schema.classes) == 2 else None,
        "time": schema.time,
        "carried": list(schema.carried),
        "id": schema.id_column,
        "site": schema.site_column,
        "columns": columns,
        "left_out": dict(reading.left_out),
    }


def print_understood(reading: Reading, console: Console) -> None:
    """Print the summary, so that the user can see a misread column before training."""
    facts = understood_json(reading)
    schema = reading.cohort.schema
    lines = [f"Read {path} ({form})" for path, form in reading.files.items()][:_MOST_LINES]
    dropped = facts["rows_without_label"]
    unlabelled = f", {dropped:,} left out for no outcome" if dropped else ""
    ids = f"column {schema.id_column}" if schema.id_column else "row numbers"
    lines.append(f"Rows: {reading.rows_read:,}{unlabelled}. Patient ids: {ids}.")
    classes = ", ".join(f"{name} ({count:,})" for name, count in facts["classes"].items())
    rule = f", positive if {', '.join(schema.positive)}" if schema.positive else ""
    if schema.negative:
        rule += f", negative if {', '.join(schema.negative)}"
    lines.append(f"Label {schema.label}{rule}: {classes}")
    if facts["event"]:
        lines.append(f"Event, whose risk is reported: {schema.label} = {facts['event']}")
    if schema.time:
        censored, events = facts["classes"].values()
        lines.append(f"Time {schema.time}: {events:,} events, {censored:,} censored")
    if schema.carried:
        lines.append(f"Carried, and kept out of the distance: {listed(schema.carried, 20)}")
    for line in lines:
        console.print(line)
    console.print()
    if schema.shape:
        return

    rows = []
    for column in facts["columns"][:_MOST_LINES]:
        other = f"; other {_share(column['other'])}" if column.get("other") else ""
        categories = listed(column.get("categories", ())) + other
        if "mark" in column:
            categories = f"1 if {column['mark']!r}, 0 if blank"
        kind = column["kind"].replace("binary", "0/1")
        rows.append((column["name"], kind, _share(column["missing"]), categories))
    console.print(table(("column", "kind", "missing", "categories"), rows, right=("missing",)))
    if len(schema.columns) > _MOST_LINES:
        console.print(f"and {len(schema.columns) - _MOST_LINES:,} more, which --json lists")
    for reason in dict.fromkeys(reading.left_out.values()):
        names = [name for name, own in reading.left_out.items() if own == reason]
        console.print(f"Left out, {reason}: {listed(names, _MOST_LINES)}")
    console.print()


def _share(share: float) -> str:
    if not share:
        return ""
    return "<0.1%" if share < 0.001 else f"{share:.1%}"
