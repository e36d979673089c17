"""What a comparison leaves behind: its JSON object, its page, and the files of `--out`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pateraser_fl.cli.shell import json_text
from pateraser_fl.cli.understood import understood_json
from pateraser_fl.storage.files import staged
from simulations.comparison import summary
from simulations.comparison.formats import counted
from simulations.comparison.plan import Plan
from simulations.comparison.plots import PLOT_NAMES, comparison_plots
from simulations.comparison.results import Comparison
from simulations.comparison.tables import TextTable, markdown_text, tidy_csv
from simulations.inputs import Inputs
from simulations.report.page import Block, Bullets, Plot, Section, render_page
from simulations.report.plots import save_figure
from simulations.report.reproduce import reproduce_section, settings_rows

_PLOT_FORMATS = ("png", "pdf")
_COSTS_EXPLAINED = (
    "A round runs from filing its requests to the new model, with every client in one process on one core. "
    "Bytes count both directions. Distance is the Frobenius distance between the trace-normalised matrices "
    "MMᵀ. Erasure is exact if the model has the bits of a fresh run on the remaining patients, "
    "with every seed."
)
_INTERVALS_EXPLAINED = (
    "A seed draws the split, the shards and the requests, the same for every method. The intervals show how "
    "far those draws move a score on these patients, not how it would move on others."
)


def described(inputs: Inputs, plan: Plan, comparison: Comparison) -> str:
    """The data and what befell it, in one line."""
    kind = "Synthetic patients" if inputs.synthetic else "Patients"
    parts = [counted(len(inputs.cohort), "row")]
    if "sites" not in comparison.keys:
        parts.append(counted(len(set(inputs.cohort.sites)), "site"))
    if plan.scenario is not None:
        parts.append(f"scenario “{plan.scenario.title}”")
    elif "erased" not in comparison.keys and (requests := len(plan.listed) + plan.erased):
        pace = "" if "batch" in comparison.keys else f", {min(plan.batch, requests):,} a round"
        parts.append(counted(requests, "erasure request") + pace)
    return f"{kind} ({inputs.source}): {', '.join(parts)}"


def comparison_json(inputs: Inputs, plan: Plan, comparison: Comparison) -> dict[str, Any]:
    return {
        "source": inputs.source,
        "synthetic": inputs.synthetic,
        "rows": inputs.reading.rows_read,
        "methods": comparison.methods,
        "seeds": comparison.seeds,
        "sweeps": comparison.keys,
        "validation": inputs.settings.validation,
        "scenario": None if plan.scenario is None else plan.scenario.title,
        "resumed_runs": comparison.resumed,
        "results": comparison.entries_json(),
        "warnings": list(inputs.reading.warnings),
        "understood": understood_json(inputs.reading),
    }


def write_files(folder: Path, inputs: Inputs, plan: Plan, comparison: Comparison, command: str) -> None:
    """Write all the files, and remove the plots of an earlier comparison that this one does not redraw."""
    plots, tables = comparison_plots(comparison), summary.all_tables(comparison)
    heading = described(inputs, plan, comparison)
    reading = summary.how_to_read(comparison, inputs.settings.validation)
    paragraphs = [
        f"{markdown_text(line)}\n" for line in (f"{heading}. {reading}", *summary.remarks(comparison))
    ]
    captioned = [TextTable(t.titles, t.rows, f"{t.caption}. {reading}", t.text_columns) for t in tables]
    texts = {
        "results.json": json_text(comparison_json(inputs, plan, comparison)),
        "results.csv": tidy_csv(comparison.run_records()),
        "summary.csv": tidy_csv(comparison.summary_records()),
        "tables.md": "\n".join([paragraphs[0], *(table.markdown() for table in tables), *paragraphs[1:]]),
        "tables.tex": "\n".join(
            ["% Needs \\usepackage{booktabs,graphicx}.\n", *(table.latex() for table in captioned)]
        ),
    }
    with staged(folder) as scratch:
        for name, text in texts.items():
            (scratch / name).write_text(text, encoding="utf-8")
        for name, plot in plots.items():
            for ending in _PLOT_FORMATS:
                save_figure(plot.figure, scratch / f"{name}.{ending}")
        (scratch / "report.html").write_text(
            _page(inputs, plan, comparison, plots, command), encoding="utf-8"
        )
    for name in set(PLOT_NAMES) - plots.keys():
        for ending in _PLOT_FORMATS:
            (folder / f"{name}.{ending}").unlink(missing_ok=True)


def _page(inputs: Inputs, plan: Plan, comparison: Comparison, plots: Mapping[str, Plot], command: str) -> str:
    def drawn(*names: str) -> list[Block]:
        return [plots[name] for name in names if name in plots]

    remarks, scores = summary.remarks(comparison), summary.score_tables(comparison)
    reading = f"{summary.how_to_read(comparison, inputs.settings.validation)} {_INTERVALS_EXPLAINED}"
    explained = [_COSTS_EXPLAINED] if comparison.has("equals_retrain") else []
    sections = [
        Section("Scores", [reading, *drawn("gain"), *scores, *drawn("scores")] if scores else []),
        Section("Cost", [*summary.cost_tables(comparison), *explained, *drawn("cost", "distance")]),
        Section("Privacy", summary.audit_tables(comparison)),
        Section("Failures and notes", [Bullets(remarks)] if remarks else []),
        reproduce_section(command, _settings_rows(inputs, comparison)),
    ]
    subtitle = described(inputs, plan, comparison)
    return render_page(
        "Unlearning methods compared", summary.verdict(comparison), sections, subtitle=subtitle
    )


def _settings_rows(inputs: Inputs, comparison: Comparison) -> list[tuple[str, str]]:
    """The settings that the runs share, then the swept values and each method's own settings."""
    overridden = {"shards": "Shards per site", "train_share": "Held out", "test_share": "Held out"}
    overridden |= {"sites": "Simulated sites", "split": "Simulated sites"}
    hidden = {"Seed", *(overridden[key] for key in comparison.keys if key in overridden)}
    shared = [*inputs.described(), *settings_rows(inputs.settings, method=False)]
    rows = [row for row in shared if row[0] not in hidden]
    rows.append(("Seeds", ", ".join(map(str, comparison.seeds))))
    for key in comparison.keys:
        values = dict.fromkeys(str(entry.point[key]) for entry in comparison.entries if key in entry.point)
        rows.append((f"Swept: {key}", ", ".join(values)))
    for method in comparison.methods:
        first, *others = (entry.options for entry in comparison.entries if entry.method == method)
        fixed = (f"{key}={value}" for key, value in first.items() if all(o.get(key) == value for o in others))
        rows.append((f"Method {method}", ", ".join(fixed)))
    return rows
