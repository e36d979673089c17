"""A study's results as JSON, on the terminal and in files."""

import sys
from collections.abc import Mapping
from typing import Any

from pateraser_fl.cli.csv_text import tidy_csv
from pateraser_fl.cli.shell import json_text, say, warn
from simulations.experiment.records import Records
from simulations.options.shared import OutputOptions
from simulations.report.document import Report
from simulations.report.render import print_report, write_report


def show_study(report: Report, json: Mapping[str, Any], as_json: bool) -> None:
    """Print the report, or else the JSON."""
    if as_json:
        sys.stdout.write(json_text(json))
    else:
        print_report(report)


def deliver(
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
    rows = [{**record.labels, **record.measures, "notes": " ".join(record.notes)} for record in records]
    noted = (f"{row['method']} on {row['dataset']}: {row['notes']}" for row in rows if row["notes"])
    warnings = list(dict.fromkeys(noted))
    warn(warnings)
    json = {"plan": plan, "notes": notes + warnings, "records": rows}
    if options.out:
        write_report(options.out, report, {"results.json": json_text(json), "results.csv": tidy_csv(rows)})
    show_study(report, json, options.json)
    if not options.json:
        say(f"Saved in {options.out}." if options.out else "--out DIR saves these results.")
