"""A command's result on standard output: its report, or its JSON."""

import sys
from collections.abc import Mapping
from typing import Any

from pateraser_fl import Reading
from pateraser_fl.cli.csv_text import tidy_csv
from pateraser_fl.cli.shell import json_text, say, warn
from simulations.experiment.records import Records
from simulations.options.shared import JsonOptions, OutputOptions
from simulations.report.document import Report
from simulations.report.render import print_report, write_report


def show(
    options: JsonOptions, report: Report, json: Mapping[str, Any], table: Reading | None = None
) -> None:
    """Print what the options ask for. The report says how a user's own `table` was read."""
    if options.json:
        sys.stdout.write(json_text(json))
        return
    print_report(report, table=table)
    if isinstance(options, OutputOptions) and options.out:
        say(f"\nReport: {options.out / 'report.html'}")


def deliver_study(
    options: OutputOptions,
    report: Report,
    records: Records,
    plan: Mapping[str, Any],
    notes: list[str],
) -> None:
    """Write the files of `--out`, then show the results.

    Args:
        plan, notes: for the JSON. The notes of the models are added, and printed as warnings.
    """
    rows = [
        {**record.labels, **record.measures, "notes": " ".join(record.notes)} for record in records
    ]
    noted = (f"{row['method']} on {row['dataset']}: {row['notes']}" for row in rows if row["notes"])
    warnings = list(dict.fromkeys(noted))
    warn(warnings)
    json = {"plan": plan, "notes": notes + warnings, "records": rows}
    if options.out:
        write_report(
            options.out, report, {"results.json": json_text(json), "results.csv": tidy_csv(rows)}
        )
    show(options, report, json)
