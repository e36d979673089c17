"""The report of a run, with or without a scenario. It names no patient and shows no row."""

from collections.abc import Sequence
from functools import partial

from pateraser_fl.methods.registry import method_name
from simulations.experiment.result import TrialResult
from simulations.options.inputs import Inputs
from simulations.report.document import Block, Code, Plot, Report, Section, Table
from simulations.report.forgetting import forgetting_blocks
from simulations.report.formats import SCORE_TITLES, byte_size, counted, duration, percent
from simulations.report.reproduce import reproduce_section, settings_rows
from simulations.report.run import clinical, events, plots, sites
from simulations.report.run.harm import harm_blocks
from simulations.report.run.verdict import equality, notes, summary
from simulations.report.run.weights import weight_blocks

_WHY_EXACT = (
    "Method exact is the default because a shard's update depends on its own patients alone, so erasing one "
    "gives the model that never saw them. Method paper is PatEraser as published: its partition and scaler "
    "remember erased patients."
)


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
        Section("Who left, and what it did to the risks", harm_blocks(trial)),
        Section("What each site gains by joining", sites.gain_blocks(trial)),
        Section("The sites", sites.site_blocks(trial)),
        Section("What happened", events.event_blocks(trial)),
        Section("Bad data", events.bad_data_blocks(trial)),
        Section("Scores", _score_blocks(trials)),
        Section("Predicted risks", clinical.prediction_blocks(trial)),
        Section("Leaving each site out", clinical.left_out_blocks(trial)),
        Section("Forgetting", forgetting_blocks(trial.forgetting, plant, trial.score_name)),
        Section("Cost of erasure against retraining", _cost_blocks(inputs, trial)),
    ]
    if trial.checkpoints:  # only a detailed run gets a page
        weights = weight_blocks(trial, inputs.quantiles or inputs.cohort)
        sections.append(Section("What the metric weighs", weights, detail=True))
        settings = inputs.described() + settings_rows(trial.settings)
        sections.append(reproduce_section(command, settings))
    if trial.model:
        sections.append(Section("The final model", [Code(f"model_sha256 {trial.model.sha256}")]))
    verdict, answers = summary(trial)
    return Report(
        title=trial.ledger.scenario.title if trial.ledger.scenario else "Training and erasure",
        sections=sections,
        verdict=verdict,
        subtitle=_overview(inputs, trial),
        warnings=inputs.reading.warnings,
        answers=answers,
    )


def _overview(inputs: Inputs, trial: TrialResult) -> str:
    return (
        f"{'Synthetic patients' if inputs.synthetic else 'Patients'} ({inputs.source}): "
        f"{counted(inputs.reading.counts.rows, 'row')}, "
        f"{counted(len(trial.settings.schema.columns), 'column')}, "
        f"{counted(len(trial.sites), 'simulated site' if inputs.split else 'site')}."
    )


def _score_blocks(trials: Sequence[TrialResult]) -> list[Block]:
    trial, *papers = trials
    if trial.scores is None:
        return ["No scores: there is no held-out patient, or no model."]
    named = [(method_name(run.settings.method), run.scores.learned) for run in trials if run.scores]
    named.insert(1, ("Euclidean, same scaling", trial.scores.euclidean))
    titles = {"auroc": "Concordance"} if trial.settings.schema.time else SCORE_TITLES
    rows = [(name, *(percent(getattr(scores, key)) for key in titles)) for name, scores in named]
    if trial.largest_class_recall is not None:
        recall = percent(trial.largest_class_recall)
        rows.append(("Always the largest class", recall, "–", "–", "50.00"))
    title = f"Scores (%), {counted(trial.scores.learned.queries, 'held-out row')}"
    blocks: list[Block] = [Table((title, *titles.values()), rows)]
    for paper in papers:
        blocks += [equality(paper), *notes(paper), _WHY_EXACT]
    if len(trial.checkpoints) > 1:
        caption = (
            f"The {trial.score_name} of the nearest patients' vote. Each mark scores the "
            "held-out patients then present, so read the method against Euclidean distance, which has the "
            "same task."
        )
        blocks.append(Plot(partial(plots.scores_plot, trial), caption))
    return blocks


def _cost_blocks(inputs: Inputs, trial: TrialResult) -> list[Block]:
    rows = [
        (
            name,
            duration(cost.seconds),
            f"{cost.clients:,.0f}",
            f"{cost.messages:,.0f}",
            byte_size(cost.bytes or None) if cost.messages else "0 B",
        )
        for name, cost in trial.costs().items()
    ]
    note = (
        "Each cost is a median. Times run from the request to the new model, "
        f"{'on one core' if inputs.as_read else 'in the actors of the sites'} and without a network's delay."
    )
    return [Table(("Work", "Compute", "Clients", "Messages", "Bytes"), rows, note=note)]
