"""A trial as a short summary for the terminal."""

from collections.abc import Mapping, Sequence

from rich.console import Console

from simulations import findings
from simulations.comparison.formats import counted, duration
from simulations.comparison.tables import TextTable
from simulations.inputs import Inputs
from simulations.trial import Trial
from simulations.trial_tables import gain_table, scores_table, sites_table

_MOST_LINES = 8


def print_trial(console: Console, inputs: Inputs, trial: Trial, beside: Sequence[Trial] = ()) -> None:
    """Print a trial, with the scores and verdicts of other methods' trials `beside` it."""
    print_sites(console, inputs, trial)
    if trial.erasures:
        _print_erasures(console, trial)
    print_scores(console, trial, beside)
    print_verdicts(console, trial, beside)


def print_sites(
    console: Console, inputs: Inputs, trial: Trial, requests: Mapping[str, int] | None = None
) -> None:
    console.print(f"{findings.overview(inputs, trial)}\n", style="bold")
    sites_table(trial, _MOST_LINES, requests).print(console)
    others = len(trial.sites) - _MOST_LINES
    more = [f"Not listed: {counted(others, 'smaller site')}."] if others > 0 else []
    print_lines(console, *more, *findings.thin_shards(trial))


def print_scores(console: Console, trial: Trial, beside: Sequence[Trial] = ()) -> None:
    if trial.after is not None:
        scores_table(trial, beside).print(console)
    elif trial.settings.test_share and trial.model is not None:
        print_lines(console, "No scores: there is no held-out patient.")
    if trial.site_results:
        gain_table(trial).print(console)
        print_lines(console, findings.gain(trial), *findings.gain_caveats(trial))


def print_verdicts(
    console: Console, trial: Trial, beside: Sequence[Trial] = (), patients: str | None = None
) -> None:
    print_lines(console, *(note for one in (trial, *beside) for note in findings.notes(one)))
    for one in (trial, *beside):
        style = "bold green" if one.always_equal else "bold yellow"
        print_sentence(console, findings.equality(one, patients), style)
        if one is trial and one.model is not None:
            console.print(f"model_sha256 {one.model.sha256}", soft_wrap=True)


def print_lines(console: Console, *lines: str) -> None:
    """The lines that are not empty, and a blank one after them."""
    if text := "\n".join(filter(None, lines)):
        print_sentence(console, f"{text}\n")


def print_sentence(console: Console, text: str, style: str | None = None) -> None:
    """Wrapped for a terminal, and on one line for a pipe or a log."""
    console.print(text, style=style, soft_wrap=not console.is_terminal)


def _print_erasures(console: Console, trial: Trial) -> None:
    rows = []
    for number, (one, count) in enumerate(zip(trial.erasures[:_MOST_LINES], trial.requests, strict=False), 1):
        names = (
            ", ".join(map(str, one.contacted))
            if len(one.contacted) <= 3
            else counted(len(one.contacted), "client")
        )
        rows.append((str(number), names or "none (in no shard)", f"{count:,}", duration(one.seconds)))
    TextTable(("Erasure round", "Client contacted", "Requests", "Time"), rows, text_columns=2).print(console)
    others = len(trial.erasures) - _MOST_LINES
    print_lines(
        console, f"Not listed: {counted(others, 'later round')}." * (others > 0), findings.cost(trial)
    )
