"""A comparison as a `Report`: its verdict, and tables with a line for each entry."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from simulations.attacks.membership import STAGES
from simulations.experiment.forgetting import CURVES
from simulations.experiment.schema_changes import schema_remark
from simulations.experiment.verdicts import EVIDENCE, UTILITY, Judgement, judge
from simulations.options.inputs import Inputs
from simulations.report.audit.sections import NAMES
from simulations.report.comparison import plots
from simulations.report.comparison.field import field_tables
from simulations.report.document import Block, Folded, Report, Section, Table, Verdict
from simulations.report.forgetting import HOW_TO_READ, measure_titles, side_by_side
from simulations.report.formats import (
    AUDIT_TITLES,
    SCORE_TITLES,
    UNDEFINED,
    amount,
    byte_size,
    counted,
    duration,
    listing,
    percent,
    plus_minus,
)
from simulations.report.reproduce import method_text, reproduce_section, settings_rows
from simulations.report.tuning import tuning_blocks
from simulations.scenarios.ledger import BAD_DATA_STAGES
from simulations.studies.entries import Entries, Entry
from simulations.studies.tuning import Choice

_RETRIEVAL = (
    "These score the search for similar patients, by the neighbours' vote. They say nothing about "
    "forgetting, and a model whose own predictions are ruined can still score well."
)
_INTERVALS = (
    "A seed draws the split, the shards and the requests, the same for every method. The intervals show how "
    "far those draws move a score on these patients, not how it would move on others."
)
_COSTS = (
    "A round runs from filing its requests to the new model, with every client in one process on one core. "
    "A withdrawal counts as such a round. Rounds are exchanges between the server and its clients, and "
    "client-rounds the messages sent in them. Bytes count both directions. Stored is what the method keeps "
    "after the first training, besides the model and the rows. Speed-up is over a retraining that stops "
    "after the rounds that it needs. Recovery is the first round whose held-out AUROC is at most one "
    "standard deviation below retraining's. Distance is the Frobenius distance between the "
    "trace-normalised matrices MMᵀ or, with an encoder, the relative distance between the models' arrays. "
    "Erasure is exact if the model has the bits of a fresh run on the remaining patients, with every seed."
)
_NEEDS_CLASSES = (
    "The outcome is a time to event, so the score is Harrell's concordance. Accuracy, recall, membership, "
    "the probe and relearning need classes, and are unchecked."
)
_REQUESTS = {
    "requests": "Filed",
    "requests_on_time": "On time",
    "requests_late": "Late",
    "requests_pending": "Pending",
    "median_days": "Median days",
    "longest_days": "Most days",
}
_HARM = {
    "left": "Patients who left",
    "observed": "Observed",
    "expected_before": "Expected before",
    "expected_after": "Expected after",
}
_OVERRULED = {
    "train_share": "Held out",
    "test_share": "Held out",
    "sites": "Simulated sites",
    "split": "Simulated sites",
}
"""The line of the shared settings that each sweep makes untrue."""


def comparison_report(
    comparison: Entries, inputs: Inputs, command: str, jobs: int, choices: Sequence[Choice]
) -> Report:
    """All that a comparison has to say.

    Args:
        command: what the page gives for repeating it.
        jobs: how many runs went on at once.
        choices: those of `--tune`.
    """
    blocks = {
        "Verdicts": field_tables(comparison),
        "Forgetting": _forgetting(comparison),
        "What the erasures did to the risks": [
            _table(comparison, "Events among held-out patients who do not leave", _harm)
        ],
        "Cost": _costs(comparison),
        "Retrieval scores": _scores(comparison),
        "Privacy": _audit(comparison),
        "Failures and notes": _remarks(comparison),
        "Tuning": tuning_blocks(choices),
    }
    sections = [Section(title, list(filter(None, own))) for title, own in blocks.items()]
    return Report(
        "Unlearning methods compared",
        [*sections, reproduce_section(command, _settings(comparison, inputs))],
        _verdict(comparison),
        subtitle=f"{_what_ran(comparison, inputs)} {_how_it_ran(comparison, inputs, jobs)}",
        warnings=inputs.reading.warnings,
    )


def _what_ran(comparison: Entries, inputs: Inputs) -> str:
    trial = comparison.trials[0]
    parts = [counted(len(inputs.cohort), "image" if inputs.settings.schema.shape else "row")]
    if "sites" not in comparison.keys:
        parts.append(counted(len(set(inputs.cohort.sites)), "site"))
    if trial.scenario is not None:
        parts.append(f"scenario “{trial.scenario.title}”")
    if trial.requests and "erased" not in comparison.keys:
        parts.append(counted(len(trial.requests), "erasure request"))
        if "batch" not in comparison.keys:
            parts.append(f"{min(trial.batch, len(trial.requests)):,} a round")
    if trial.deletion.where:
        parts.append("erasure by a condition")  # its text could give a patient's values away
    if trial.deletion.sites:
        parts.append(f"withdrawal of {listing(trial.deletion.sites)}")
    if trial.deletion.plant:
        parts.append(f"a planted {trial.deletion.plant}")
    patients = "Synthetic patients" if inputs.synthetic else "Patients"
    return f"{patients} ({inputs.source}): {', '.join(parts)}."


def _how_it_ran(comparison: Entries, inputs: Inputs, jobs: int) -> str:
    seeds = comparison.seeds
    text = f"One seed ({seeds[0]}), so there are no intervals."
    if len(seeds) > 1:
        text = f"Means over seeds {seeds[0]} to {seeds[-1]}, ± half the 95% interval."
    if inputs.settings.validation:
        text += " Scores are on a validation share of the training patients."
    if jobs > 1:
        text += f" Up to {jobs} runs went on at once, which disturbs the times."
    return text


def _verdict(comparison: Entries) -> Verdict:
    statuses = {entry.status for entry in comparison.entries}
    if statuses <= {"failed", "refused"}:
        return Verdict(f"Every method {' or '.join(sorted(statuses))}.", tone="bad")

    runs = comparison.records
    inexact = runs.where(equals_retrain=False).distinct("method")
    exact = [
        one for one in runs.where(equals_retrain=True).distinct("method") if one not in inexact
    ]
    named = {
        verdict: [entry.name() for entry in comparison.entries if entry.verdict is verdict]
        for verdict in Judgement
    }
    headline = " ".join(
        f"{verdict.capitalize()}: {listing(names)}." for verdict, names in named.items() if names
    )
    details = []
    if named[Judgement.INCONCLUSIVE] and not comparison.trials[0].deletion.plant:
        details.append("To tell original from retrained, forget more patients or add --plant.")
    if comparison.trials[0].settings.schema.time:
        details.append(_NEEDS_CLASSES)
    if exact or inexact:
        details.append(
            f"Erasure equalled retraining, bit for bit, for {listing(exact) or 'no method'}."
        )
    if inexact:
        details.append(
            f"It did not for {listing(inexact)}; the column “Exact?” says how near it came."
        )
    schemas = [same for same in runs.values("same_schema") if same is not None]
    if schemas:
        total = counted(len(schemas), "run")
        change = f"its scale or categories differ in {schemas.count(False):,} of {total}"
        details.append(schema_remark([] if all(schemas) else [change]))
    failing = {run["method"]: None for run in runs if run.status == "failed"}
    if failing:
        details.append(f"Runs failed for {listing(list(failing))}.")
    shifted = runs.where(harm_clear=True)
    if shifted:
        _, observed, before, after = (shifted.mean(f"harm_{name}") for name in _HARM)
        headline = (
            f"The erasures shifted the risks that similar patients give, under "
            f"{listing(shifted.distinct('method'))}: {observed:,.0f} held-out events were observed, "
            f"{before:,.0f} expected before and {after:,.0f} after. {headline}"
        )
    return Verdict(
        headline or "Nothing was erased, so the methods are compared as trained.",
        details,
        "warn" if failing or shifted or named[Judgement.HARMED] else "plain",
    )


def _table(comparison: Entries, caption: str, cells: Callable[[Entry], Mapping[str, str]]) -> Block:
    """A line for each entry, from its cells by column. One without results says why, once.

    A column that no entry defines is left out, and so is a table without columns.
    """
    first = comparison.entries[0]
    found = {entry: cells(entry) for entry in comparison.entries}
    titles = [
        title for title in found[first] if any(own[title] != UNDEFINED for own in found.values())
    ]
    rows = []
    for entry, own in found.items():
        values = [own[title] for title in titles]
        if not entry.finished:
            values = [entry.status, *("–" for _ in titles[1:])]
        swept = [str(entry.point.get(key, "any")) for key in comparison.keys]
        rows.append([entry.method + entry.shortfall, *swept, *values])
    leading = ["Method", *comparison.keys]
    table = Table([*leading, *map(first.named, titles)], rows, first.named(caption), len(leading))
    return table if titles else ""


def _estimates(
    pattern: str, titles: Mapping[str, str], entry: Entry, signed: bool = False
) -> dict[str, str]:
    """The measures that the pattern names when it is filled with each key of `titles`."""
    return {
        title: plus_minus(entry.estimate(pattern.format(name)), signed=signed)
        for name, title in titles.items()
    }


def _stages(comparison: Entries, caption: str, pattern: str, stages: Sequence[str]) -> Block:
    titles = {stage: stage.title() for stage in stages}
    return _table(comparison, caption, partial(_estimates, pattern, titles))


def _scores(comparison: Entries) -> Iterator[Block]:
    if not any(comparison.records.values("queries")):
        return

    def gains(entry: Entry) -> dict[str, str]:
        cells = _estimates("after_{}_gain", SCORE_TITLES, entry, signed=True)
        lead = plus_minus(entry.against_baseline("after_auroc"), signed=True)
        return cells | {f"AUROC − {comparison.methods[0]}": lead}

    yield _RETRIEVAL
    when = ""
    if comparison.having("equals_retrain"):
        when = " after erasure"
        yield _table(
            comparison, "Scores before erasure (%)", partial(_estimates, "before_{}", SCORE_TITLES)
        )
    yield _table(comparison, f"Scores{when} (%)", partial(_estimates, "after_{}", SCORE_TITLES))
    yield _table(comparison, f"Paired difference from Euclidean distance{when} (points)", gains)
    yield Folded("How to read the intervals", [_INTERVALS])
    yield from plots.measure_plots(comparison, "gain", "scores")


def _forgetting(comparison: Entries) -> Iterator[Block]:
    """What each verdict rests on, the most telling measure in full, bad data, and a researcher's own."""
    trial = comparison.trials[0]
    titles = measure_titles(comparison.records, trial.deletion.plant)
    in_full = {
        name: _table(
            comparison,
            title if name == "distance" else f"{title} (%)",
            partial(side_by_side, measure=name),
        )
        for name, title in titles.items()
    }
    if titles:
        headline = next(name for name in ("plant", "matching_accuracy", *titles) if name in titles)
        yield _table(comparison, "What each measure says", _readings)
        yield in_full.pop(headline)
        if any(entry.verdict is Judgement.HARMED for entry in comparison.entries):
            yield from (in_full.pop(name) for name in UTILITY if name in in_full)
        yield HOW_TO_READ
        yield from plots.forgetting_plots(comparison, titles, headline)
        yield _rounds(comparison, titles)
        yield Folded("The other measures, side by side", list(in_full.values()))

    for event in trial.scenario.events if trial.scenario else ():
        if event.fault:
            fault = event.fault.replace("-", " ")
            caption = f"AUROC (%) around the {fault} of days {event.day:g} to {event.until:g}"
            yield _stages(comparison, caption, f"event{event.number}_auroc_{{}}", BAD_DATA_STAGES)

    own = [name for record in comparison.records for name in record.own]
    yield _table(
        comparison,
        "Your measures",
        lambda entry: {name: amount(entry.estimate(name), "{:.4g}".format) for name in own},
    )


def _readings(entry: Entry) -> dict[str, str]:
    return {name.replace("_", " "): judge(entry, name) or UNDEFINED for name in EVIDENCE}


def _rounds(comparison: Entries, titles: Mapping[str, str]) -> Block:
    """The networks after the last request's unlearning step, which is round 0, and each round since."""
    names = [name for name in CURVES if name in titles]
    rows = []
    for entry in comparison.entries:
        rounds = list(zip(*map(entry.mean_curve, names), strict=False))
        if len(rounds) > 1:
            rows += [[entry.name(), str(at), *map(percent, one)] for at, one in enumerate(rounds)]
    caption = "Round by round (%). Round 0 follows the unlearning step"
    table = Table(["Method", "Round", *(titles[name] for name in names)], rows, caption)
    return Folded("Round by round", [table]) if rows else ""


def _harm(entry: Entry) -> dict[str, str]:
    clear = [value for value in entry.values("harm_clear") if value is not None]
    return {title: _count(entry.mean(f"harm_{name}")) for name, title in _HARM.items()} | {
        "Clear shift": f"{sum(clear)} of {len(clear)}" if clear else UNDEFINED,
        "Lost most": _words(entry, "harm_worst_subgroup") or UNDEFINED,
    }


def _words(entry: Entry, measure: str) -> str:
    """Its values that are text; where the seeds differ, each with their number."""
    words = Counter(value for value in entry.values(measure) if isinstance(value, str))
    if len(words) > 1:
        return ", ".join(f"{word} ({seeds})" for word, seeds in words.most_common())
    return "".join(words)


def _costs(comparison: Entries) -> Iterator[Block]:
    if comparison.having("equals_retrain"):
        yield _table(comparison, "Time for a round of requests, and distance to retraining", _times)
        yield _table(comparison, "Traffic for it, bytes kept, and rounds to recover", _traffic)
        yield Folded("What the columns mean", [_COSTS])
    else:
        yield _table(comparison, "Cost of training; no training patient was erased", _training)
    if comparison.having("requests_on_time"):
        yield _table(
            comparison,
            "The scenario's erasure requests",
            lambda entry: {title: _count(entry.mean(name)) for name, title in _REQUESTS.items()},
        )
    yield from plots.measure_plots(comparison, "cost", "distance")


def _training(entry: Entry) -> dict[str, str]:
    return {
        "Training": amount(entry.estimate("train_seconds"), duration),
        "Clients": _count(entry.mean("clients")),
        "Bytes": byte_size(entry.mean("train_bytes")),
    }


def _times(entry: Entry) -> dict[str, str]:
    return {
        "Erasure": amount(entry.estimate("erasure_seconds"), duration),
        "Retraining": duration(entry.mean("retrain_seconds")),
        "Needed": duration(entry.mean("needed_seconds")),
        "Speed-up": f"{entry.speed_up:.1f}×" if entry.speed_up else UNDEFINED,
        "Clients": f"{_count(entry.mean('clients_contacted'))} of {_count(entry.mean('clients'))}",
        "Distance": amount(entry.estimate("distance_to_retrain"), "{:.2g}".format),
        "Exact?": entry.exactness or UNDEFINED,
    }


def _traffic(entry: Entry) -> dict[str, str]:
    more_than = "> " if entry.always("recovered") is False else ""
    return {
        "Rounds": amount(entry.estimate("communication_rounds"), _count),
        "Client-rounds": amount(entry.estimate("client_rounds"), _count),
        "Bytes": amount(entry.estimate("erasure_bytes"), byte_size),
        "Retraining": byte_size(entry.mean("retrain_bytes")),
        "Needed": byte_size(entry.mean("needed_bytes")),
        "Stored": byte_size(entry.mean("stored_bytes")),
        "Recovery": more_than + _count(entry.mean("recovery_rounds")),
    }


def _count(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:,.1f}".removesuffix(".0")


def _audit(comparison: Entries) -> Iterator[Block]:
    yield _table(comparison, "Did it forget, and what did erasing reveal? (%)", _audited)
    for group, name in NAMES.items():
        caption = f"The audit's membership AUC on {name} (%)"
        yield _stages(comparison, caption, f"audit_{group}_{{}}", STAGES)


def _audited(entry: Entry) -> dict[str, str]:
    return {
        title: _words(entry, f"audit_{name}")
        or plus_minus(entry.estimate(f"audit_{name}"), digits=0)
        for name, title in AUDIT_TITLES.items()
    }


def _remarks(comparison: Entries) -> list[Block]:
    """Each reason for failing or refusing, and each note of a model.

    Of those that differ only in their figures, the first stands for all.
    """
    alike: dict[tuple[str, str, str], list[str]] = {}
    for record in comparison.records:
        kind = record.status if record.error else "note"
        for text in [record.error] if record.error else record.notes:
            wording = re.sub(r"\d[\d,.]*", "", text)
            alike.setdefault((record["method"], kind, wording), []).append(text)
    rows = [(method, kind, str(len(texts)), texts[0]) for (method, kind, _), texts in alike.items()]
    return (
        [Table(("Method", "Kind", "Times", "The first time"), rows, text_columns=4)] if rows else []
    )


def _settings(comparison: Entries, inputs: Inputs) -> list[tuple[str, str]]:
    """The settings that the runs share, then those of each entry's method, which decides its shards."""
    hidden = {"Method", "Seed", "Shards per site", *map(_OVERRULED.get, comparison.keys)}
    rows = [
        row for row in inputs.described() + settings_rows(inputs.settings) if row[0] not in hidden
    ]
    for entry in comparison.entries:
        rows.append((f"Method {entry.name()}", method_text(entry.settings.method)))
    return rows
