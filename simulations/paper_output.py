"""How the paper's experiments and the ablation print and save their results."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pateraser_fl.cli.shell import console, json_text, warn
from pateraser_fl.storage.files import staged
from simulations.comparison.tables import TextTable, tidy_csv
from simulations.paper_runs import Results, model_warnings
from simulations.report.plots import save_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def deliver(
    args: argparse.Namespace,
    plan: Mapping[str, Any],
    notes: Sequence[str],
    results: Results,
    tables: Sequence[TextTable],
    figures: Mapping[str, "Figure"] | None = None,
) -> None:
    """Write the files of `--out`, then print the tables or the JSON."""
    warnings = model_warnings(results.records)
    text = json_text({"plan": plan, "notes": [*notes, *warnings], "records": results.records})
    if args.out is not None:
        with staged(args.out) as folder:
            for name, content in {
                "results.json": text,
                "results.csv": tidy_csv(results.records),
                "tables.md": "\n".join(table.markdown() for table in tables),
                "tables.tex": "\n".join(table.latex() for table in tables),
            }.items():
                (folder / name).write_text(content, encoding="utf-8")
            for name, figure in (figures or {}).items():
                for ending in ("png", "pdf"):
                    save_figure(figure, folder / f"{name}.{ending}")
    warn(warnings)
    if args.json:
        sys.stdout.write(text)
        return
    terminal = console()
    for table in tables:
        table.print(terminal)
    terminal.print("--out DIR saves these results." if args.out is None else f"Saved in {args.out}.")
