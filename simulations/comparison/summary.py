"""A comparison in words and tables, the same for the terminal, Markdown, LaTeX and the page."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from simulations.attacks.headline import HEADLINE_TITLES
from simulations.comparison.formats import SCORE_TITLES, UNDEFINED, byte_size, counted, duration, plus_minus
from simulations.comparison.intervals import paired_difference
from simulations.comparison.results import Comparison, Entry
from simulations.comparison.tables import TextTable
from simulations.report.page import Verdict

_Cell: TypeAlias = Callable[[Entry], str]
_Columns: TypeAlias = Mapping[str, _Cell]
_NOT_SWEPT = "any"
_MOST_NAMED = 3
_CHANGE_THE_DATA = frozenset({"erased", "train_share", "test_share", "sites", "split"})
"""Sweeps whose entries do not compete, so that none is named the best."""


def entry_name(entry: Entry, leave_out: str = "") -> str:
    """The method with its swept values."""
    values = ", ".join(f"{key}={value}" for key, value in entry.point.items() if key != leave_out)
    return f"{entry.method} ({values})" if values else entry.method


def score_tables(comparison: Comparison) -> list[TextTable]:
    if not (comparison.has("before_recall_at_1") or comparison.has("after_recall_at_1")):
        return []
    changed, first = comparison.has("equals_retrain"), comparison.methods[0]
    moments = {"before": " before erasure", "after": " after erasure"} if changed else {"after": ""}
    tables = [
        _table(comparison, f"Scores{words} (%)", _estimates(f"{moment}_{{}}"))
        for moment, words in moments.items()
    ]
    gains = _estimates("after_{}_gain", signed=True)
    if any(comparison.against_first(entry, "after_auroc") for entry in comparison.entries):
        gains[f"AUROC − {first}"] = lambda entry: plus_minus(
            comparison.against_first(entry, "after_auroc"), signed=True
        )
    caption = (
        f"Paired difference from Euclidean distance under the method's scaling{moments['after']} (points)"
    )
    return [*tables, _table(comparison, caption, gains)]


def cost_tables(comparison: Comparison) -> list[TextTable]:
    if not comparison.measures:
        return []
    if not comparison.has("equals_retrain"):
        columns: _Columns = {
            "Training": lambda entry: duration(entry.mean("train_seconds")),
            "Clients": lambda entry: _number(entry.mean("clients")),
            "Bytes": lambda entry: byte_size(entry.mean("train_bytes")),
        }
        return [_table(comparison, "Cost of training; no training patient was erased", columns)]
    columns = {
        "Erasure": lambda entry: duration(entry.mean("erasure_seconds")),
        "Retraining": lambda entry: duration(entry.mean("retrain_seconds")),
        "Speed-up": lambda entry: UNDEFINED if entry.speed_up is None else f"{entry.speed_up:.1f}×",
        "Clients": _clients,
        "Bytes": lambda entry: byte_size(entry.mean("erasure_bytes")),
        "Distance": lambda entry: _distance(entry.mean("distance_to_retrain")),
        "Exact?": _exactness,
    }
    tables = [
        _table(comparison, "Cost of an erasure round, and distance to the method's own retraining", columns)
    ]
    if comparison.has("requests_on_time"):
        titles = {"Filed": "requests", "On time": "requests_on_time", "Late": "requests_late"}
        titles |= {"Pending": "requests_pending", "Median days": "median_days", "Most days": "longest_days"}
        columns = {title: _mean_of(measure) for title, measure in titles.items()}
        tables.append(_table(comparison, "The scenario's erasure requests", columns))
    return tables


def audit_tables(comparison: Comparison) -> list[TextTable]:
    if not any(name.startswith("audit_") for name in comparison.measures):
        return []
    forgot, revealed = dict[str, _Cell](), dict[str, _Cell]()
    for key, title in HEADLINE_TITLES.items():
        columns = forgot if key.startswith(("forgetting", "membership")) else revealed
        columns[title] = _audited(f"audit_{key}")
    return [
        _table(comparison, "Did it forget? A membership attack on the model (%)", forgot),
        _table(comparison, "What did erasing reveal to an outsider, and to the server? (%)", revealed),
    ]


def all_tables(comparison: Comparison) -> list[TextTable]:
    return [*score_tables(comparison), *cost_tables(comparison), *audit_tables(comparison)]


def how_to_read(comparison: Comparison, validation: bool) -> str:
    seeds = comparison.seeds
    patients = "a validation share of the training patients" if validation else "the test patients"
    scored = f" Scores are on {patients}." if score_tables(comparison) else ""
    if len(seeds) == 1:
        return f"One seed ({seeds[0]}), so there are no intervals.{scored}"
    return f"Means over seeds {seeds[0]} to {seeds[-1]}, ± half the 95% interval.{scored}"


def remarks(comparison: Comparison) -> list[str]:
    """Each method's commonest reasons for failing, and each note of a model, once."""
    lines = []
    for method in comparison.methods:
        entries = [entry for entry in comparison.entries if entry.method == method]
        reasons = Counter(reason for entry in entries for reason in entry.errors)
        runs = len(entries) * len(comparison.seeds)
        for reason, count in reasons.most_common(_MOST_NAMED):
            lines.append(f"{method} failed{'' if count == runs else f' in {count} of {runs} runs'}: {reason}")
    alike: dict[str, list[tuple[str, str]]] = {}
    for entry in comparison.entries:
        for note in entry.notes:
            alike.setdefault(re.sub(r"\b[0-9][0-9,.]*\b", "", note), []).append((entry.method, note))
    for found in alike.values():
        methods, notes = (list(dict.fromkeys(column)) for column in zip(*found, strict=True))
        lines.append(
            f"Note ({', '.join(methods)}): {notes[0]}{' The figures vary by run.' * (len(notes) > 1)}"
        )
    return lines


def verdict(comparison: Comparison) -> Verdict:
    entries = [entry for entry in comparison.entries if not entry.failed]
    if not entries:
        return Verdict("Every method failed.", tone="bad")
    groups: dict[str, list[str]] = {"yes": [], "given partition": [], "no": []}
    for method in comparison.methods:
        found = {_exactness(entry) for entry in entries if entry.method == method} & groups.keys()
        if found:
            groups[max(found, key=list(groups).index)].append(method)
    exact, given, inexact = (_listing(names) for names in groups.values())
    if not (exact or given or inexact):
        headline = "Nothing was erased, so the methods are compared as trained."
    else:
        headline = f"Erasure equalled retraining, bit for bit, for {exact or 'no method'}."
    details = [f"It did so only given the partition and scaler for {given}."] * bool(given)
    details += [f"It differed from retraining for {inexact}."] * bool(inexact)
    if _CHANGE_THE_DATA.isdisjoint(comparison.keys):
        details += _leader(entries)
    if failing := list(dict.fromkeys(entry.method for entry in comparison.entries if entry.errors)):
        details.append(f"Runs failed for {_listing(failing)}.")
    return Verdict(headline, details, "warn" if failing else "plain")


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
    if len(best.outcomes) == 1:
        return [f"{text} One seed cannot tell a lead from chance."]
    leads = {e: paired_difference(best.values("after_auroc"), e.values("after_auroc")) for e in scored}
    close = [entry_name(e) for e, lead in leads.items() if e is not best and lead and (lead.low or 0) <= 0]
    if len(close) > _MOST_NAMED + 1:
        close[_MOST_NAMED:] = [f"{len(close) - _MOST_NAMED} more"]
    return [f"{text} Its lead over {_listing(close)} is within the paired 95% interval." if close else text]


def _table(comparison: Comparison, caption: str, columns: _Columns) -> TextTable:
    keys, rows = comparison.keys, []
    for entry in comparison.entries:
        name, done = entry.method, len(entry.outcomes) - len(entry.errors)
        if entry.errors and done:
            name += f" ({done} of {counted(len(entry.outcomes), 'seed')})"
        cells = ["failed" if entry.failed else cell(entry) for cell in columns.values()]
        rows.append([name, *(str(entry.point.get(key, _NOT_SWEPT)) for key in keys), *cells])
    return TextTable(["Method", *keys, *columns], rows, caption, text_columns=1 + len(keys))


def _estimates(pattern: str, *, signed: bool = False) -> dict[str, _Cell]:
    def column(measure: str) -> _Cell:
        return lambda entry: plus_minus(entry.estimate(measure), signed=signed)

    return {title: column(pattern.format(score)) for score, title in SCORE_TITLES.items()}


def _mean_of(measure: str) -> _Cell:
    return lambda entry: _number(entry.mean(measure))


def _audited(measure: str) -> _Cell:
    def cell(entry: Entry) -> str:
        words = [value for value in entry.values(measure) if isinstance(value, str)]
        if len(set(words)) > 1:
            return ", ".join(f"{word} ({words.count(word)})" for word in dict.fromkeys(words))
        return words[0] if words else plus_minus(entry.estimate(measure), digits=0)

    return cell


def _exactness(entry: Entry) -> str:
    if (exact := entry.always("equals_retrain")) is None:
        return UNDEFINED
    return "yes" if exact else "given partition" if entry.always("equals_retrain_given_partition") else "no"


def _clients(entry: Entry) -> str:
    contacted = entry.mean("clients_contacted")
    return UNDEFINED if contacted is None else f"{_number(contacted)} of {_number(entry.mean('clients'))}"


def _number(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:,.2f}".rstrip("0").removesuffix(".")


def _distance(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.1e}" if value else "0"


def _listing(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)
