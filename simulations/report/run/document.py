"""The report of a run, with or without a scenario. It names no patient and shows no row."""

from collections.abc import Sequence
from functools import partial

import tomli_w

from pateraser_fl.methods.registry import method_name
from simulations.experiment.measures import Side, side_of
from simulations.experiment.result import TrialResult
from simulations.experiment.site_results import mean_gain
from simulations.options.inputs import Inputs
from simulations.report.document import Block, Code, Folded, Plot, Report, Section, Table, Tile
from simulations.report.forgetting import forgetting_blocks
from simulations.report.formats import SCORE_TITLES, byte_size, counted, duration, percent, plus_minus
from simulations.report.reproduce import reproduce_section, settings_rows
from simulations.report.run import clinical, events, plots, sites
from simulations.report.run.verdict import verdict
from simulations.report.run.weights import weight_blocks

_COST_TITLES = {
    "erasure": "An erasure round",
    "withdrawal": "A withdrawal",
    "retraining": "Retraining",
    "all_erasures": "All erasure rounds",
    "all_retrainings": "Retraining for each",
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
        Section("The final model", [Code(f"model_sha256 {trial.model.sha256}")] if trial.model else []),
    ]
    if trial.checkpoints:  # only a detailed run gets a page
        weights = weight_blocks(trial, inputs.quantiles or inputs.cohort)
        sections.append(Section("What the metric weighs", weights, detail=True))
        sections.append(_reproduce(inputs, trial, command))
    return Report(
        title=_title(trial),
        sections=sections,
        verdict=verdict(trial, trials[1:]),
        subtitle=_overview(inputs, trial),
        tiles=_tiles(trial),
        warnings=inputs.reading.warnings,
    )


def _title(trial: TrialResult) -> str:
    ledger = trial.ledger
    if ledger.scenario:
        return ledger.scenario.title
    title = f"Training at {counted(len(trial.sites), 'site')}"
    if ledger.erasures:
        title += f", and {counted(sum(logged.requests for logged in ledger.erasures), 'erasure')}"
    if ledger.withdrawals:
        title += f", and {counted(len(ledger.withdrawals), 'withdrawal')}"
    return title


def _overview(inputs: Inputs, trial: TrialResult) -> str:
    return (
        f"{'Synthetic patients' if inputs.synthetic else 'Patients'} ({inputs.source}): "
        f"{counted(inputs.reading.counts.rows, 'row')}, "
        f"{counted(len(trial.settings.schema.columns), 'column')}, "
        f"{counted(len(trial.sites), 'simulated site' if inputs.split else 'site')}, "
        f"{counted(trial.shards, 'Flower client')}."
    )


def _tiles(trial: TrialResult) -> list[Tile]:
    tiles = []
    if trial.scores and trial.scores.gain:
        note = f"{plus_minus(trial.scores.gain, signed=True)} points against Euclidean distance"
        tiles.append(Tile(percent(trial.scores.learned.auroc), "AUROC (%)", note))
    gain = mean_gain(trial.checks.site_results)
    if gain and not trial.why_nothing_learned:
        value = "Unclear" if side_of(gain) is Side.UNCLEAR else f"{100 * gain.mean:+.2f}"
        note = f"{plus_minus(gain, signed=True)} AUROC points against training alone"
        tiles.append(Tile(value, "Gain from joining", note))
    costs = trial.costs()
    if "erasure" in costs:
        note = f"against {duration(costs['retraining'].seconds)} to retrain everything"
        tiles.append(Tile(duration(costs["erasure"].seconds), "An erasure round", note))
        note = f"of {trial.shards:,}, in the median erasure round"
        tiles.append(Tile(f"{costs['erasure'].clients:g}", "Clients contacted", note))
    return tiles


def _score_blocks(trials: Sequence[TrialResult]) -> list[Block]:
    trial = trials[0]
    blocks: list[Block] = []
    if trial.scores:
        named = [(method_name(run.settings.method), run.scores.learned) for run in trials if run.scores]
        named.insert(1, ("Euclidean, same scaling", trial.scores.euclidean))
        rows = [(name, *map(percent, scores.headline().values())) for name, scores in named]
        rows.append(("Always the largest class", percent(trial.largest_class_recall), "–", "–", "50.00"))
        title = f"Scores (%), {counted(trial.scores.learned.queries, 'held-out row')}"
        blocks.append(Table((title, *SCORE_TITLES.values()), rows))
    else:
        blocks.append("No scores: there is no held-out patient, or no model.")
    if len(trial.checkpoints) < 2:
        return blocks
    if any(stop.scores for stop in trial.checkpoints):
        caption = (
            "Held-out patients are searched for among all training patients. Recall@1 is how often the "
            "nearest has the same class, and AUROC is that of the nearest patients' vote. They are measured "
            "at the marks, on the patients then present: read the method against Euclidean distance, which "
            "has the same task."
        )
        blocks.append(Plot(partial(plots.scores_plot, trial), caption))
    return [*blocks, Folded("Each checkpoint", [_checkpoint_table(trial)])]


def _checkpoint_table(trial: TrialResult) -> Table:
    rows = []
    for stop in trial.checkpoints:
        unequal = f"not yet: {stop.waiting:,} waiting" if stop.waiting else "no"
        rows.append(
            (
                f"{stop.at:g}",
                "yes" if stop.equals_retrain else unequal,
                f"{stop.sites:,}",
                f"{stop.patients:,}",
                percent(stop.scores.learned.auroc if stop.scores else None),
                percent(stop.scores.euclidean.auroc if stop.scores else None),
                duration(stop.retraining.round.seconds),
            ),
        )
    titles = ("Equals retraining", "Sites", "Patients", "AUROC", "Euclidean", "Retraining")
    return Table((plots.time_title(trial.ledger), *titles), rows, text_columns=2)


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
        "A single round's cost is the median. Times run from the request to the new model, "
        f"{'on one core' if inputs.as_read else 'in the actors of the sites'} and without a network's delay. "
        "Retraining for each is an estimate, from the checkpoint nearest to each round that was answered. "
        "An exchange is one communication round between the server and its clients."
    )
    titles = ("Work", "Compute", "Client contacts", "Exchanges", "Messages", "Bytes")
    speed_up = trial.speed_up
    return [
        Table(titles, rows),
        f"Retraining took {speed_up:.1f} times as long as an erasure round." if speed_up else "",
        Folded("How this was measured", [note]),
    ]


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
        text += tomli_w.dumps(keys | dict.fromkeys(keys.keys() & private, "(left out of this page)"))
    return reproduce_section(command, rows, Folded(f"The scenario, {scenario.name}", [Code(text)]))
