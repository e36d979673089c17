"""A trial as a short summary for the terminal."""

from collections.abc import Sequence
from statistics import median

from rich.console import Console

from pateraser_fl.methods import method_name
from pateraser_fl.scoring import Scores
from simulations.comparison.formats import SCORE_TITLES, counted, duration, percent
from simulations.comparison.tables import plain_table
from simulations.inputs import Inputs
from simulations.trial import SiteSummary, Trial

_MOST_LINES = 8


def print_trial(console: Console, inputs: Inputs, trial: Trial, beside: Sequence[Trial] = ()) -> None:
    """Print a trial, with the scores and verdicts of other methods' trials `beside` it."""
    kind = "Synthetic patients" if inputs.synthetic else "Patients"
    console.print(
        f"{kind} ({inputs.source}): {counted(len(inputs.cohort), 'row')}, "
        f"{counted(len(trial.settings.schema.feature_names), 'column')}, "
        f"{counted(len(trial.sites), 'site')}, {counted(trial.shards, 'Flower client')}\n",
        style="bold",
    )
    print_sites(console, trial.sites, trial.settings.schema.classes)
    if trial.erasures:
        _print_erasures(console, trial)
    if trial.after is not None:
        _print_scores(console, [trial, *beside])
    elif trial.settings.test_share and trial.model is not None:
        console.print("No scores: no held-out patient is left.\n")
    for one in (trial, *beside):
        for note in () if one.model is None else one.model.notes:
            console.print(f"Note ({method_name(one.settings.method)}): {note}")
    for one in (trial, *beside):
        console.print(verdict(one), style="bold green" if one.equals_retrain else "bold yellow")
    if trial.model is not None:
        console.print(f"model_sha256 {trial.model.sha256}")


def verdict(trial: Trial) -> str:
    name = method_name(trial.settings.method)
    reference = "retraining from scratch" + (" without the erased patients" if trial.erasures else "")
    if trial.model is None and trial.equals_retrain:
        return f"{name}: no model is left, and {reference} gives none either."
    if trial.equals_retrain:
        return f"{name}: equals {reference}, bit for bit."
    distance = trial.distance_to_retrain
    text = f"{name}: differs from {reference}" + ("." if distance is None else f" (distance {distance:.2g}).")
    if trial.equals_replay is not None:
        equal = "is equal" if trial.equals_replay else "is not equal"
        text += f" Given its partition, scaler and other kept choices, it {equal}."
    return text


def print_sites(console: Console, sites: Sequence[SiteSummary], classes: Sequence[str]) -> None:
    shown = sorted(sites, key=lambda site: -site.patients)[:_MOST_LINES]
    listed = range(len(classes))[-1 if len(classes) == 2 else -4 :]
    table = plain_table("Site", "Patients", *(f"Class {classes[c]}" for c in listed), "Missing", "Shards")
    for site in shown:
        shares = (f"{site.class_rows[c] / site.rows:.0%}" for c in listed)
        table.add_row(site.name, f"{site.patients:,}", *shares, f"{site.missing_share:.0%}", str(site.shards))
    console.print(table)
    if len(sites) > len(shown):
        console.print(f"and {counted(len(sites) - len(shown), 'smaller site')}")
    for meaning, counts in (
        ("Too few patients to send an update", {site.name: site.silent_shards for site in sites}),
        ("No vote, for lack of pairs to learn from", {site.name: site.voteless_shards for site in sites}),
    ):
        if names := [name for name, count in counts.items() if count]:
            console.print(f"{meaning}: {counted(sum(counts.values()), 'shard')}, at {_some(names)}.")
    console.print()


def _print_erasures(console: Console, trial: Trial) -> None:
    table = plain_table("Erasure round", "Client contacted", "Requests", "Time", text_columns=2)
    for number, one in enumerate(trial.erasures[:_MOST_LINES], 1):
        contacted = _some([str(shard) for shard in one.contacted], 3) or "none (in no shard)"
        table.add_row(str(number), contacted, f"{trial.requests[number - 1]:,}", duration(one.seconds))
    console.print(table)
    if len(trial.erasures) > _MOST_LINES:
        most = max(len(one.contacted) for one in trial.erasures)
        more = counted(len(trial.erasures) - _MOST_LINES, "more round")
        console.print(f"and {more}; no round contacted more than {counted(most, 'client')}")
    if times := [one.seconds for one in trial.erasures if one.contacted]:
        whole = trial.retraining.seconds
        console.print(
            f"An erasure round took {duration(median(times))} (median); retraining every client on one core "
            f"took {duration(whole)}, {whole / median(times):.1f} times as long."
        )
    console.print()


def _print_scores(console: Console, trials: Sequence[Trial]) -> None:
    first = trials[0].after
    assert first is not None
    rows: list[tuple[str, Scores]] = [
        (method_name(trial.settings.method), trial.after.learned) for trial in trials if trial.after
    ]
    rows.insert(1, ("Euclidean, same scaling", first.euclidean))
    table = plain_table(
        f"Scores (%), {counted(first.learned.queries, 'held-out row')}", *SCORE_TITLES.values()
    )
    for name, scores in rows:
        table.add_row(name, *(percent(value) for value in scores.headline().values()))
    console.print(table)
    console.print()


def _some(names: Sequence[str], most: int = _MOST_LINES) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
