"""The report of a run, with or without a scenario. It names no patient and shows no row."""

from collections.abc import Sequence
from functools import partial

import tomli_w

from pateraser_fl.methods.registry import method_name
from simulations.experiment.result import TrialResult
from simulations.options.inputs import Inputs
from simulations.report.document import Block, Code, Folded, Plot, Report, Section, Table
from simulations.report.forgetting import forgetting_blocks
from simulations.report.formats import SCORE_TITLES, byte_size, counted, duration, percent
from simulations.report.reproduce import reproduce_section, settings_rows
from simulations.report.run import clinical, events, plots, sites
from simulations.report.run.verdict import verdict
from simulations.report.run.weights import weight_blocks

_COST_TITLES = {
    "erasure": "An erasure round",
    "withdrawal": "A withdrawal",
    "retraining": "Retraining",
}


def run_report(
    inputs: Inputs,
    trials: Sequence[TrialResult],
    command: str,
    plant: str | None = None,
) -> Report:
    """Build the report.

    Args:
        trials: the run's own, then any of method `paper` on the same requests.
        command: from `reproducing_command`.
        plant: the kind of signal that was planted.
    """
    trial = trials[0]
    sections = [
        Section("The sites", sites.site_blocks(trial)),
        Section("What happened", events.event_blocks(trial)),
        Section("Bad data", events.bad_data_blocks(trial.ledger)),
        Section("Scores", _score_blocks(trials)),
        Section("Does a site gain by joining?", sites.gain_blocks(trial)),
        Section("Predicted risks", clinical.prediction_blocks(trial)),
        Section("Leaving each site out", clinical.left_out_blocks(trial)),
        Section("Forgetting", forgetting_blocks(trial.forgetting, plant)),
        Section("Cost of erasure against retraining", _cost_blocks(inputs, trial)),
        Section(
            "The final model", [Code(f"model_sha256 {trial.model.sha256}")] if trial.model else []
        ),
    ]
    if trial.checkpoints:  # only a detailed run gets a page
        weights = weight_blocks(trial, inputs.quantiles or inputs.cohort)
        sections.append(Section("What the metric weighs", weights, detail=True))
        sections.append(_reproduce(inputs, trial, command))
    return Report(
        title=trial.ledger.scenario.title if trial.ledger.scenario else "Training and erasure",
        sections=sections,
        verdict=verdict(trial, trials[1:]),
        subtitle=_overview(inputs, trial),
        warnings=inputs.reading.warnings,
    )


def _overview(inputs: Inputs, trial: TrialResult) -> str:
    return (
        f"{'Synthetic patients' if inputs.synthetic else 'Patients'} ({inputs.source}): "
        f"{counted(inputs.reading.counts.rows, 'row')}, "
        f"{counted(len(trial.settings.schema.columns), 'column')}, "
        f"{counted(len(trial.sites), 'simulated site' if inputs.split else 'site')}, "
        f"{counted(trial.shards, 'Flower client')}."
    )


def _score_blocks(trials: Sequence[TrialResult]) -> list[Block]:
    trial = trials[0]
    blocks: list[Block] = []
    if trial.scores:
        named = [
            (method_name(run.settings.method), run.scores.learned) for run in trials if run.scores
        ]
        named.insert(1, ("Euclidean, same scaling", trial.scores.euclidean))
        rows = [(name, *map(percent, scores.headline().values())) for name, scores in named]
        rows.append(
            ("Always the largest class", percent(trial.largest_class_recall), "–", "–", "50.00")
        )
        title = f"Scores (%), {counted(trial.scores.learned.queries, 'held-out row')}"
        blocks.append(Table((title, *SCORE_TITLES.values()), rows))
    else:
        blocks.append("No scores: there is no held-out patient, or no model.")
    if len(trial.checkpoints) > 1 and any(stop.scores for stop in trial.checkpoints):
        caption = (
            "Held-out patients are searched for among all training patients. Recall@1 is how often the "
            "nearest has the same class, and AUROC is that of the nearest patients' vote. They are measured "
            "at the marks, on the patients then present: read the method against Euclidean distance, which "
            "has the same task."
        )
        blocks.append(Plot(partial(plots.scores_plot, trial), caption))
    return blocks


def _cost_blocks(inputs: Inputs, trial: TrialResult) -> list[Block]:
    rows = [
        (
            _COST_TITLES[name],
            duration(cost.seconds),
            f"{cost.clients:,.0f}",
            f"{cost.exchanges:,.0f}",
            f"{cost.messages:,.0f}",
            byte_size(cost.bytes or None) if cost.messages else "0 B",
        )
        for name, cost in trial.costs().items()
    ]
    note = (
        "Each cost is a median. Times run from the request to the new model, "
        f"{'on one core' if inputs.as_read else 'in the actors of the sites'} and without a network's delay. "
        "An exchange is one communication round between the server and its clients."
    )
    titles = ("Work", "Compute", "Client contacts", "Exchanges", "Messages", "Bytes")
    return [Table(titles, rows), Folded("How this was measured", [note])]


def _reproduce(inputs: Inputs, trial: TrialResult, command: str) -> Section:
    rows = inputs.described() + settings_rows(trial.settings)
    scenario = trial.ledger.scenario
    if scenario is None:
        return reproduce_section(command, rows)
    table = dict(scenario.table)
    written = table.pop("event", [])
    text = tomli_w.dumps(table)
    for number, keys in enumerate(written if isinstance(written, list) else [written], 1):
        private = {"ids"}
        if not events.may_quote(trial.ledger.events[number]):
            private.add("where")
        text += "\n[[event]]\n"
        text += tomli_w.dumps(
            keys | dict.fromkeys(keys.keys() & private, "(left out of this page)")
        )
    return reproduce_section(command, rows, Folded(f"The scenario, {scenario.name}", [Code(text)]))
