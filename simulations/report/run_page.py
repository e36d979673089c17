"""The report of `simulations.run`, with or without a scenario. It names no patient and shows no row."""

from collections.abc import Sequence
from statistics import median

import tomli_w

from pateraser_fl.methods import method_name
from simulations import findings
from simulations.comparison.formats import byte_size, counted, duration, percent
from simulations.comparison.tables import TextTable
from simulations.inputs import Inputs
from simulations.report.history import History
from simulations.report.model_plots import feature_weights, gain_plot, site_plot, weights_plot
from simulations.report.page import Block, Code, Folded, Heading, Plot, Section, render_page
from simulations.report.reproduce import reproduce_section, settings_rows
from simulations.report.run_verdict import tiles, verdict
from simulations.report.time_plots import contact_plot, cost_plot, scores_plot, waiting_plot
from simulations.scenarios import summary
from simulations.scenarios.ledger import ScenarioRun
from simulations.trial import Trial
from simulations.trial_tables import (
    MOST_NAMED_SITES,
    class_table,
    gain_table,
    results_by_size,
    scores_table,
    site_auroc_table,
    site_class_table,
    sites_table,
)

_MOST_BARS = 20


def run_page(inputs: Inputs, result: Trial | ScenarioRun, command: str, beside: Sequence[Trial] = ()) -> str:
    """The page for a detailed trial or scenario run. `command` comes from `reproducing_command`."""
    history, run = History.of(result), result if isinstance(result, ScenarioRun) else None
    trial = history.trial
    sections = [
        Section("The sites", _sites(trial, run)),
        Section("What happened", [] if run is None else _events(run)),
        Section("Scores over time" if history.end else "Scores", _scores(history, beside)),
        Section("Cost of erasure against retraining", _cost(history)),
        Section("Requests against the deadline", [] if run is None else _deadline(run)),
        Section("Which client was contacted when", _contacts(history)),
        Section("What the metric weighs", _weights(trial)),
        _reproduce(inputs, trial, run, command),
    ]
    erased = f", and {counted(sum(trial.requests), 'erasure')}" * bool(trial.requests)
    title = f"Training at {counted(len(trial.sites), 'site')}{erased}" if run is None else run.scenario.title
    subtitle = f"{findings.overview(inputs, trial)}."
    return render_page(
        title, verdict(trial, run, beside), sections, subtitle=subtitle, tiles=tiles(trial, run)
    )


def _sites(trial: Trial, run: ScenarioRun | None) -> list[Block]:
    requests, many = None if run is None else run.requests_by_site(), len(trial.sites) > MOST_NAMED_SITES
    sizes, everyone = [site.patients for site in trial.sites], sites_table(trial, requests=requests)
    spread = (
        f"The sites hold from {min(sizes):,} to {max(sizes):,} patients; the median is {median(sizes):,.0f}."
    )
    blocks: list[Block] = [spread, Folded(f"All {len(sizes):,} sites", [everyone])] if many else [everyone]
    blocks += findings.thin_shards(trial)
    if not (results := results_by_size(trial)):
        return blocks
    blocks.append(Heading("Does a site gain by joining?"))
    blocks.append(
        "At the end, each site searched its own patients for its held-out ones and "
        "returned only scores. It did so with the federated metric, with one that it trained alone, with "
        "one trained on all rows pooled in one place, and with Euclidean distance. Gain is federated less "
        "alone."
    )
    if len(results) <= MOST_NAMED_SITES:
        if any(result.federated and result.federated.auroc is not None for result in results):
            blocks.append(
                Plot(
                    site_plot(results),
                    "Further right is better: the nearest patients more often share the outcome.",
                )
            )
    elif findings.gain(trial):
        blocks.append(
            Plot(
                gain_plot(results),
                "One dot a site. The fewer its held-out rows, the more of its gain or loss is chance.",
            )
        )
    blocks += [gain_table(trial), *findings.gain_caveats(trial), class_table(trial)]
    if len(results) > MOST_NAMED_SITES:
        blocks.append(Folded("Each site's AUROC", [site_auroc_table(results)]))
    return [*blocks, Folded("Each site's scores by class", [site_class_table(trial)])]


def _events(run: ScenarioRun) -> list[Block]:
    told = [text for text in (run.scenario.description, str(run.scenario.policy)) if text]
    return [*told, summary.events_table(run)] if run.events else []


def _scores(history: History, beside: Sequence[Trial]) -> list[Block]:
    trial, blocks = history.trial, list[Block]()
    scored = [one.scores.learned.queries for one in trial.checkpoints if one.scores]
    if not scored:
        return ["No patient was held out, so there are no scores."]
    blocks.append(
        "Held-out patients are searched for among all sites' training patients. Recall@1 is how often the "
        "nearest one has the same class; AUROC is that of the nearest patients' vote."
    )
    if history.end:
        caption = (
            f"Measured at the marks only, on up to {max(scored):,} held-out rows of the patients then "
            "present. When those patients change, so does the task: read the method against Euclidean "
            "distance, which searches the same rows."
        )
        blocks.append(Plot(scores_plot(history), caption))
    if trial.after is not None:
        blocks.append(scores_table(trial, beside))
    return [*blocks, Folded("Each checkpoint", [_checkpoints(history)])] if history.end else blocks


def _checkpoints(history: History) -> TextTable:
    rows = [
        (
            f"{one.at:g}",
            "yes" if one.equals_retrain else f"not yet: {one.waiting:,} waiting" if one.waiting else "no",
            f"{one.sites:,}",
            f"{one.patients:,}",
            percent(one.scores.learned.auroc if one.scores else None),
            percent(one.scores.euclidean.auroc if one.scores else None),
            duration(one.retraining.seconds),
        )
        for one in history.trial.checkpoints
    ]
    titles = (history.axis, "Equals retraining", "Sites", "Patients", "AUROC", "Euclidean", "Retraining")
    return TextTable(titles, rows, text_columns=2)


def _cost(history: History) -> list[Block]:
    trial, spent = history.trial, [one.round for one in history.erasures]
    if not (rounds := findings.working_rounds(trial)):
        whole = duration(findings.retraining_seconds(trial))
        return [f"No erasure needed a client. Training every client from scratch took {whole} on one core."]
    whole_runs = [one.retraining for one in trial.checkpoints]

    def row(name: str, seconds: float, messages: float, size: float | None) -> tuple[str, ...]:
        return name, duration(seconds), f"{messages:,.0f}", byte_size(size)

    sizes = [one.bytes_moved for one in rounds if one.bytes_moved is not None]
    rows = [
        row(
            "One erasure round (median)",
            median(one.seconds for one in rounds),
            median(len(one.contacted) for one in rounds),
            median(sizes) if sizes else None,
        ),
        row(
            "One retraining (median)",
            findings.retraining_seconds(trial),
            median(one.clients_contacted for one in whole_runs),
            median(one.bytes_moved for one in whole_runs),
        ),
    ]
    if len(spent) > 1:
        total = sum(one.bytes_moved or 0 for one in spent) if sizes else None
        rows += [
            row(
                f"All {len(spent):,} erasure rounds",
                sum(one.seconds for one in spent),
                sum(len(one.contacted) for one in spent),
                total,
            ),
            row("Retraining for each instead (estimate)", *history.retraining_instead()),
        ]
    caption = "Time on this machine, from the request to the new model, without a network's delay."
    return [
        Plot(cost_plot(history), caption),
        TextTable(("Work", "Compute", "Messages to clients", "Bytes"), rows),
        "Retraining was measured at the checkpoints, on one core. The estimate charges each round that was "
        "answered with the nearest of those measurements.",
    ]


def _deadline(run: ScenarioRun) -> list[Block]:
    if not (run.tally.longest_days or run.tally.pending):
        return [text for text in [summary.outages(run)] if text]
    told = [text for text in (summary.deadline(run), summary.outages(run)) if text]
    return [
        *told,
        Plot(
            waiting_plot(run),
            "One mark a request. It is complete when its client has removed the rows and the model is "
            "replaced.",
        ),
    ]


def _contacts(history: History) -> list[Block]:
    if not history.rounds:
        return [
            f"Each of the {counted(len(history.trial.training.contacted), 'client')} was contacted once, to "
            "train."
        ]
    caption = "One row a client, one mark a message. A client without a mark was not involved."
    return [Plot(contact_plot(history), caption)]


def _weights(trial: Trial) -> list[Block]:
    if trial.model is None:
        return []
    weights = feature_weights(trial.model, trial.settings.schema.feature_names)
    cut = f"The {_MOST_BARS} heaviest of {len(weights):,} features. " * (len(weights) > _MOST_BARS)
    caption = (
        f"{cut}A weight is how far a difference of one standard deviation sets two patients apart, relative "
        "to the other features. It describes the metric, and is no clinical effect."
    )
    table = TextTable(("Feature", "Weight"), [(name, f"{value:.2f}") for name, value in weights])
    return (
        [Plot(weights_plot(weights[:_MOST_BARS]), caption), Folded("All weights", [table])] if weights else []
    )


def _reproduce(inputs: Inputs, trial: Trial, run: ScenarioRun | None, command: str) -> Section:
    rows = [*inputs.described(), *settings_rows(trial.settings)]
    if trial.model is not None:
        rows.append((f"SHA-256 of the {method_name(trial.settings.method)} model", trial.model.sha256))
    if run is None:
        return reproduce_section(command, rows)
    events = [
        {
            key: "(left out of this page)"
            if key == "ids" or (key == "where" and not summary.may_quote(cost))
            else value
            for key, value in given.items()
        }
        for given, cost in zip(_event_tables(run), run.events, strict=True)
    ]
    text = tomli_w.dumps({key: value for key, value in run.scenario.table.items() if key != "event"})
    text += "".join(f"\n[[event]]\n{tomli_w.dumps(event)}" for event in events)
    return reproduce_section(command, rows, Folded(f"The scenario, {run.scenario.name}", [Code(text)]))


def _event_tables(run: ScenarioRun) -> list[dict[str, object]]:
    given = run.scenario.table.get("event", [])
    return given if isinstance(given, list) else [given]
