"""A comparison as JSON, tidy rows, terminal text, a page and files."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console

from pateraser_fl.cli.csv_text import tidy_csv
from pateraser_fl.cli.shell import json_text
from pateraser_fl.cli.understood import understood_json
from pateraser_fl.errors import InputError, TrainingError
from simulations.experiment.records import Models, Record, Records
from simulations.experiment.trial import Trial, run_trial
from simulations.options.inputs import Inputs
from simulations.report.comparison import forgetting, tables
from simulations.report.comparison.entries import Entries, Entry
from simulations.report.comparison.plots import PLOT_NAMES, comparison_plots
from simulations.report.forgetting import HOW_TO_READ, inconclusive
from simulations.report.formats import counted, listing
from simulations.report.notebook import notebook_html, printed
from simulations.report.page import Block, Bullets, Folded, Plot, Section, render_page
from simulations.report.reproduce import reproduce_section, settings_rows
from simulations.report.run.output import privacy_json
from simulations.report.studies.output import PLOT_FORMATS, print_blocks, write_files
from simulations.report.tables import TextTable, markdown_text
from simulations.studies.comparison import plain_value

_COSTS_EXPLAINED = (
    "A round runs from filing its requests to the new model, with every client in one process on one core. "
    "A withdrawal counts as such a round. Rounds are exchanges between the server and its clients, and "
    "client-rounds the messages sent in them. Stored is what the method keeps after the first training, at "
    "the server and the clients, besides the model and the rows. Closed is the share of the distance from "
    "original to retrained that unlearning covered. Recovery is the first round whose held-out AUROC is "
    "within the noise floor of retraining's, or higher. Bytes count both directions. "
    "Distance is the Frobenius distance between the trace-normalised matrices "
    "MMᵀ or, for a model with an encoder, the relative distance between the models' arrays. Erasure is exact "
    "if the model has the bits of a fresh run on the remaining patients, with every seed."
)
_INTERVALS_EXPLAINED = (
    "A seed draws the split, the shards and the requests, the same for every method. The intervals show how "
    "far those draws move a score on these patients, not how it would move on others."
)


@dataclass(eq=False, repr=False)
class Comparison:
    """What `compare` returns. It shows its tables when it is printed, or displayed in a notebook."""

    inputs: Inputs
    _trials: Sequence[Trial]
    _records: Records
    _resumed: int
    _command: str
    _jobs: int = 1

    def __post_init__(self) -> None:
        self._entries = Entries(self._trials, self._records)
        self._how_to_read = tables.how_to_read(self._entries, self.inputs.settings.validation)
        if self._jobs > 1:
            self._how_to_read += f" Up to {self._jobs} runs went on at once, which disturbs the times."

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each method, point of the sweeps and seed, with its measures: results.csv."""
        return pd.DataFrame(self._run_rows())

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each measure of a method and point, with its mean and 95% interval: summary.csv."""
        return pd.DataFrame(self._summary_rows())

    def models(self, method: str | None = None, seed: int | None = None, **sweep: Any) -> Models:
        """The original, unlearned and retrained models of the one run that the arguments leave.

        The seed defaults to the first. A run that was resumed from a folder is trained again.
        """
        some = self._records.where(seed=self._entries.seeds[0] if seed is None else seed)
        some = some if method is None else some.where(method=method)
        found = [one for one in some if sweep.items() <= one["sweep"].items()]
        if len(found) != 1:
            raise InputError(f"{len(found)} runs match; name one by its method, seed and swept values.")
        record = found[0]
        if record.error is not None:
            raise TrainingError(f"That run failed. {record.error}")
        trial = next(one for one in self._trials if one.labels == record.labels)
        again = record if record.models else run_trial(trial)
        if again.models is None or again["model_sha256"] != record["model_sha256"]:
            raise TrainingError("That resumed run now gives another model; compare again without `out`.")
        return again.models

    def __repr__(self) -> str:
        return printed(self.print)

    def _repr_html_(self) -> str:
        return notebook_html(self._blocks())

    def json(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        inputs, entries, scenario = self.inputs, self._entries, self._trials[0].scenario
        return {
            "source": inputs.source,
            "synthetic": inputs.synthetic,
            "rows": inputs.reading.rows_read,
            "methods": entries.methods,
            "seeds": entries.seeds,
            "sweeps": entries.keys,
            "validation": inputs.settings.validation,
            "scenario": None if scenario is None else scenario.title,
            "plant": entries.plant,
            "jobs": self._jobs,
            "resumed_runs": self._resumed,
            "results": [self._entry_json(entry) for entry in entries.entries],
            "warnings": list(inputs.reading.warnings),
            "understood": understood_json(inputs.reading),
        }

    def _run_rows(self) -> list[dict[str, Any]]:
        return [self._identity(entry) | _run_json(one) for entry in self._entries.entries for one in entry]

    def _summary_rows(self) -> list[dict[str, Any]]:
        return [
            self._identity(entry) | {"measure": name} | asdict(value)
            for entry in self._entries.entries
            for name, value in self._entries.estimates(entry).items()
        ]

    def _blocks(self) -> list[str | TextTable]:
        """The heading, the tables and the verdict."""
        entries, verdict = self._entries, tables.verdict(self._entries)
        closing = [*tables.remarks(entries), verdict.headline, *verdict.details]
        reading = self._how_to_read + f" {HOW_TO_READ}" * entries.has("forget_accuracy_gap")
        return [self._heading(), f"{reading}\n", *tables.main_tables(entries), *closing]

    def print(self, console: Console) -> None:
        print_blocks(self._blocks(), console, bold=(self._heading(), tables.verdict(self._entries).headline))

    def write(self, folder: str | Path) -> None:
        """Write all the files, and remove the plots of an earlier comparison that are not redrawn."""
        entries = self._entries
        plots = comparison_plots(entries)
        shown = [*tables.main_tables(entries), *forgetting.further_tables(entries)]
        gaps = f" {HOW_TO_READ}" * entries.has("forget_accuracy_gap")
        lines = (f"{self._heading()}. {self._how_to_read}{gaps}", *tables.remarks(entries))
        first, *remarks = (f"{markdown_text(line)}\n" for line in lines)
        latex = (replace(table, caption=f"{table.caption}. {self._how_to_read}").latex() for table in shown)
        texts = {
            "results.json": json_text(self.json()),
            "results.csv": tidy_csv(self._run_rows()),
            "summary.csv": tidy_csv(self._summary_rows()),
            "tables.md": "\n".join([first, *(table.markdown() for table in shown), *remarks]),
            "tables.tex": "\n".join(["% Needs \\usepackage{booktabs,graphicx}.\n", *latex]),
            "report.html": self._page(plots),
        }
        write_files(Path(folder), texts, {name: plot.figure for name, plot in plots.items()})
        for name in set(PLOT_NAMES) - plots.keys():
            for ending in PLOT_FORMATS:
                Path(folder, f"{name}.{ending}").unlink(missing_ok=True)

    def _heading(self) -> str:
        """The data and what befell it, in one line."""
        inputs, first, swept = self.inputs, self._trials[0], self._entries.keys
        parts = [counted(len(inputs.cohort), "row")]
        if "sites" not in swept:
            parts.append(counted(len(set(inputs.cohort.sites)), "site"))
        if first.scenario is not None:
            parts.append(f"scenario “{first.scenario.title}”")
        elif "erased" not in swept and (requests := len(first.requests)):
            pace = "" if "batch" in swept else f", {min(first.batch, requests):,} a round"
            parts.append(counted(requests, "erasure request") + pace)
        deletion = first.deletion
        parts += ["erasure by a condition"] * bool(
            deletion.where
        )  # its text could give a patient's values away
        parts += [f"withdrawal of {listing(deletion.sites)}"] * bool(deletion.sites)
        parts += [f"a planted {deletion.plant}"] * bool(deletion.plant)
        kind = "Synthetic patients" if inputs.synthetic else "Patients"
        return f"{kind} ({inputs.source}): {', '.join(parts)}"

    def _identity(self, entry: Entry) -> dict[str, Any]:
        """The prefix keeps a researcher's setting from taking the column of a measure."""
        return {"method": entry.method} | {f"sweep_{key}": entry.point.get(key) for key in self._entries.keys}

    def _entry_json(self, entry: Entry) -> dict[str, Any]:
        return {
            "method": entry.method,
            "implementation": entry.implementation,
            "sweep": dict(entry.point),
            "method_settings": {key: plain_value(value) for key, value in entry.options.items()},
            "status": entry.status,
            "equals_retrain": entry.always("equals_retrain"),
            "equals_retrain_up_to_rounding": entry.always("equals_retrain_up_to_rounding"),
            "inconclusive": inconclusive(entry),
            "equals_retrain_given_partition": entry.always("equals_retrain_given_partition"),
            "same_schema": entry.always("same_schema"),
            "privacy": privacy_json(entry.settings),
            "speed_up": entry.speed_up,
            "summary": {name: asdict(value) for name, value in self._entries.estimates(entry).items()},
            "notes": entry.notes,
            "runs": [_run_json(one) | {"by_round": one.curves} for one in entry],
        }

    def _page(self, plots: Mapping[str, Plot]) -> str:
        def drawn(*names: str) -> list[Block]:
            return [plots[name] for name in names if name in plots]

        entries = self._entries
        remarks, scores = tables.remarks(entries), tables.score_tables(entries)
        reading = f"{self._how_to_read} {_INTERVALS_EXPLAINED}"
        explained = _COSTS_EXPLAINED * entries.has("equals_retrain")
        forgotten: list[Block] = [*forgetting.main_tables(entries), *drawn(*forgetting.PLOT_NAMES)]
        if further := forgetting.further_tables(entries):
            forgotten = [HOW_TO_READ, *forgotten, Folded("The other measures, side by side", further)]
        sections = [
            Section("Scores", [reading, *drawn("gain"), *scores, *drawn("scores")] if scores else []),
            Section("Forgetting", forgotten),
            Section("Cost", [*tables.cost_tables(entries), explained, *drawn("cost", "distance")]),
            Section("Privacy", tables.audit_tables(entries)),
            Section("Failures and notes", [Bullets(remarks)] if remarks else []),
            reproduce_section(self._command, self._settings_rows()),
        ]
        return render_page(
            "Unlearning methods compared",
            tables.verdict(entries),
            sections,
            subtitle=self._heading(),
            warnings=self.inputs.reading.warnings,
        )

    def _settings_rows(self) -> list[tuple[str, str]]:
        """The settings that the runs share, then the swept values and each method's own settings."""
        entries = self._entries
        overridden = {"shards": "Shards per site", "train_share": "Held out", "test_share": "Held out"}
        overridden |= {"sites": "Simulated sites", "split": "Simulated sites"}
        hidden = {"Seed", *(overridden.get(key) for key in entries.keys)}
        shared = [*self.inputs.described(), *settings_rows(self.inputs.settings, method=False)]
        rows = [row for row in shared if row[0] not in hidden]
        rows.append(("Seeds", ", ".join(map(str, entries.seeds))))
        for key in entries.keys:
            values = dict.fromkeys(str(entry.point[key]) for entry in entries.entries if key in entry.point)
            rows.append((f"Swept: {key}", ", ".join(values)))
        for method in entries.methods:
            own = [entry for entry in entries.entries if entry.method == method]
            first, *others = ([f"{key}={value}" for key, value in one.options.items()] for one in own)
            fixed = (setting for setting in first if all(setting in other for other in others))
            alias = f" ({own[0].implementation})" * (own[0].implementation != method)
            rows.append((f"Method {method}{alias}", ", ".join(fixed)))
        return rows


def _run_json(record: Record) -> dict[str, Any]:
    status = "ok" if record.error is None else "refused" if record.refused else "failed"
    return {"seed": record["seed"], "status": status, "error": record.error, **record.measures}
