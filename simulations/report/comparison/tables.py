"""A comparison in words and tables, the same for the terminal, Markdown, LaTeX and the page."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from simulations.experiment.schema_changes import schema_remark
from simulations.report.comparison import forgetting
from simulations.report.comparison.entries import Cell, Entries, Entry, entry_name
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
from simulations.report.page import Verdict
from simulations.report.tables import TextTable

_MOST_NAMED = 3
_CHANGE_THE_DATA = frozenset({"erased", "train_share", "test_share", "sites", "split"})
"""Sweeps whose entries do not compete, so that none is named the best."""


def score_tables(comparison: Entries) -> list[TextTable]:
    if not (comparison.has("before_recall_at_1") or comparison.has("after_recall_at_1")):
        return []
    changed, first = comparison.has("equals_retrain"), comparison.methods[0]
    moments = {"before": " before erasure", "after": " after erasure"} if changed else {"after": ""}
    tables = [
        comparison.table(f"Scores{words} (%)", _estimates(f"{moment}_{{}}"))
        for moment, words in moments.items()
    ]
    gains = _estimates("after_{}_gain", signed=True)
    if any(comparison.against_first(entry, "after_auroc") for entry in comparison.entries):
        gains[f"AUROC − {first}"] = lambda entry: plus_minus(
            comparison.against_first(entry, "after_auroc"), signed=True
        )
    caption = f"Paired difference from Euclidean distance under the method's scaling{moments['after']}"
    return [*tables, comparison.table(f"{caption} (points)", gains)]


def cost_tables(comparison: Entries) -> list[TextTable]:
    if not comparison.measures:
        return []
    if not comparison.has("equals_retrain"):
        columns: dict[str, Cell] = {
            "Training": _amount("train_seconds", duration),
            "Clients": lambda entry: _number(entry.mean("clients")),
            "Bytes": lambda entry: byte_size(entry.mean("train_bytes")),
        }
        return [comparison.table("Cost of training; no training patient was erased", columns)]
    columns = {
        "Erasure": _amount("erasure_seconds", duration),
        "Retraining": lambda entry: duration(entry.mean("retrain_seconds")),
        "Speed-up": lambda entry: UNDEFINED if entry.speed_up is None else f"{entry.speed_up:.1f}×",
        "Clients": _clients,
        "Distance": _amount("distance_to_retrain", _distance),
        "Exact?": _exactness,
    }
    traffic = {
        "Rounds": _amount("communication_rounds", _count),
        "Client-rounds": _amount("client_rounds", _count),
        "Bytes": _amount("erasure_bytes", byte_size),
        "Retraining": lambda entry: byte_size(entry.mean("retrain_bytes")),
        "Stored": lambda entry: byte_size(entry.mean("stored_bytes")),
        "Closed (%)": lambda entry: percent(entry.mean("distance_closed")),
        "Recovery": _recovery,
    }
    tables = [
        comparison.table(
            "Time for a round of requests, and distance to the method's own retraining", columns
        ),
        comparison.table(
            "Traffic for it, bytes kept, share of the distance closed, and rounds to recover", traffic
        ),
    ]
    if comparison.has("requests_on_time"):
        titles = {"Filed": "requests", "On time": "requests_on_time", "Late": "requests_late"}
        titles |= {"Pending": "requests_pending", "Median days": "median_days", "Most days": "longest_days"}
        columns = {title: _mean_of(measure) for title, measure in titles.items()}
        tables.append(comparison.table("The scenario's erasure requests", columns))
    return tables


def audit_tables(comparison: Entries) -> list[TextTable]:
    if not any(name.startswith("audit_") for name in comparison.measures):
        return []
    forgot, revealed = dict[str, Cell](), dict[str, Cell]()
    for key, title in AUDIT_TITLES.items():
        columns = forgot if key.startswith(("forgetting", "membership")) else revealed
        columns[title] = _audited(f"audit_{key}")
    return [
        comparison.table("Did it forget? A membership attack on the model (%)", forgot),
        comparison.table("What did erasing reveal to an outsider, and to the server? (%)", revealed),
    ]


def main_tables(comparison: Entries) -> list[TextTable]:
    """Those that the terminal shows."""
    forgotten = forgetting.main_tables(comparison)
    return [*score_tables(comparison), *forgotten, *cost_tables(comparison), *audit_tables(comparison)]


def how_to_read(comparison: Entries, validation: bool) -> str:
    seeds = comparison.seeds
    patients = "a validation share of the training patients" if validation else "the test patients"
    scored = f" Scores are on {patients}." if score_tables(comparison) else ""
    if len(seeds) == 1:
        return f"One seed ({seeds[0]}), so there are no intervals.{scored}"
    return f"Means over seeds {seeds[0]} to {seeds[-1]}, ± half the 95% interval.{scored}"


def remarks(comparison: Entries) -> list[str]:
    """Each method's commonest reasons for failing or refusing, and each note of a model, once."""
    lines = []
    for method in comparison.methods:
        entries = [entry for entry in comparison.entries if entry.method == method]
        reasons = Counter(reason for entry in entries for reason in entry.errors)
        runs = len(entries) * len(comparison.seeds)
        for reason, count in reasons.most_common(_MOST_NAMED):
            verb = (
                "refused"
                if any(one.refused and one.error == reason for e in entries for one in e)
                else "failed"
            )
            lines.append(f"{method} {verb}{'' if count == runs else f' in {count} of {runs} runs'}: {reason}")
    alike: dict[str, list[tuple[str, str]]] = {}
    for entry in comparison.entries:
        for note in entry.notes:
            alike.setdefault(re.sub(r"\b[0-9][0-9,.]*\b", "", note), []).append((entry.method, note))
    for found in alike.values():
        methods, notes = (list(dict.fromkeys(column)) for column in zip(*found, strict=True))
        caveat = " The figures vary by run." if len(notes) > 1 else ""
        lines.append(f"Note ({', '.join(methods)}): {notes[0]}{caveat}")
    return lines


def verdict(comparison: Entries) -> Verdict:
    entries = [entry for entry in comparison.entries if not entry.failed]
    if not entries:
        return Verdict(
            f"Every method {' or '.join(sorted({one.status for one in comparison.entries}))}.", tone="bad"
        )
    groups: dict[str, list[str]] = {
        "yes": [],
        "up to rounding": [],
        "given partition": [],
        "given noise": [],
        "no": [],
    }
    for method in comparison.methods:
        found = {_exactness(entry) for entry in entries if entry.method == method} & groups.keys()
        if found:
            groups[max(found, key=list(groups).index)].append(method)
    exact, rounded, given, noisy, inexact = (listing(names) for names in groups.values())
    if not any(groups.values()):
        headline = "Nothing was erased, so the methods are compared as trained."
    else:
        headline = f"Erasure equalled retraining, bit for bit, for {exact or 'no method'}."
    details = [f"It was equal up to rounding for {rounded}."] * bool(rounded)
    details += [f"It was equal only given the noise for {noisy}."] * bool(noisy)
    details += [f"It was equal only given the partition and scaler for {given}."] * bool(given)
    details += [f"It differed from retraining for {inexact}."] * bool(inexact)
    details += _schema_remark(comparison)
    details += forgetting.findings(comparison)
    if _CHANGE_THE_DATA.isdisjoint(comparison.keys):
        details += _leader(entries)
    stopped = [one for one in comparison.records if one.error]
    refusing, failing = (
        [*dict.fromkeys(one["method"] for one in stopped if one.refused is it)] for it in (True, False)
    )
    if refusing:
        details.append(f"The request was refused by {listing(refusing)}.")
    if failing:
        details.append(f"Runs failed for {listing(failing)}.")
    return Verdict(headline, details, "warn" if failing else "plain")


def _schema_remark(comparison: Entries) -> list[str]:
    checked = [same for same in comparison.records.values("same_schema") if same is not None]
    if not checked:
        return []
    if all(checked):
        return [schema_remark(())]
    runs = f"{checked.count(False):,} of {counted(len(checked), 'run')}"
    return [schema_remark([f"its scale or categories differ in {runs}"])]


def _leader(entries: Sequence[Entry]) -> list[str]:
    """The best mean AUROC of the entries that ran with every seed, and whether chance explains its lead."""
    scored = [entry for entry in entries if None not in entry.values("after_auroc")]
    if len(scored) < 2:
        return []
    best = max(scored, key=lambda entry: entry.mean("after_auroc") or 0)
    gain = plus_minus(best.estimate("after_auroc_gain"), signed=True)
    text = (
        f"Highest mean AUROC: {entry_name(best)}, at {plus_minus(best.estimate('after_auroc'))} "
        f"({gain} points against Euclidean)."
    )
    if len(best) == 1:
        return [f"{text} One seed cannot tell a lead from chance."]
    leads = {e: best.minus(e, "after_auroc") for e in scored}
    close = [entry_name(e) for e, lead in leads.items() if e is not best and lead and (lead.low or 0) <= 0]
    if len(close) > _MOST_NAMED + 1:
        close[_MOST_NAMED:] = [f"{len(close) - _MOST_NAMED} more"]
    return [f"{text} Its lead over {listing(close)} is within the paired 95% interval." if close else text]


def _estimates(pattern: str, *, signed: bool = False) -> dict[str, Cell]:
    def column(measure: str) -> Cell:
        return lambda entry: plus_minus(entry.estimate(measure), signed=signed)

    return {title: column(pattern.format(score)) for score, title in SCORE_TITLES.items()}


def _mean_of(measure: str) -> Cell:
    return lambda entry: _number(entry.mean(measure))


def _audited(measure: str) -> Cell:
    def cell(entry: Entry) -> str:
        words = [value for value in entry.values(measure) if isinstance(value, str)]
        if len(set(words)) > 1:
            return ", ".join(f"{word} ({words.count(word)})" for word in dict.fromkeys(words))
        return words[0] if words else plus_minus(entry.estimate(measure), digits=0)

    return cell


def _exactness(entry: Entry) -> str:
    if (exact := entry.always("equals_retrain")) is None:
        return UNDEFINED
    if exact or entry.always("equals_retrain_up_to_rounding"):
        return "yes" if exact else "up to rounding"
    given = "given noise" if entry.options.get("noise") == "correlated" else "given partition"
    return given if entry.always("equals_retrain_given_partition") else "no"


def _amount(measure: str, show: Callable[[float], str]) -> Cell:
    return lambda entry: amount(entry.estimate(measure), show)


def _recovery(entry: Entry) -> str:
    """More than the mean, if a seed used all its rounds without reaching retraining's AUROC."""
    rounds = entry.mean("recovery_rounds")
    return UNDEFINED if rounds is None else "> " * (not entry.always("recovered")) + _count(rounds)


def _count(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")


def _clients(entry: Entry) -> str:
    contacted = entry.mean("clients_contacted")
    return UNDEFINED if contacted is None else f"{_number(contacted)} of {_number(entry.mean('clients'))}"


def _number(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:,.2f}".rstrip("0").removesuffix(".")


def _distance(value: float) -> str:
    return f"{value:.2g}"
