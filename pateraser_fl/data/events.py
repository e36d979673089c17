"""Which of a label's classes is the event. `rows` maps each class to its (n,) rows."""

from collections.abc import Collection, Mapping

import numpy as np

from pateraser_fl.arrays import Bools
from pateraser_fl.data.frames import pd
from pateraser_fl.data.infer import names
from pateraser_fl.data.numbers import NO, YES
from pateraser_fl.data.parsed import ParsedColumn
from pateraser_fl.data.spelling import fold, listed, shown, value_key
from pateraser_fl.findings import Answer, settled, stop


def usual_event(label: ParsedColumn, rows: Mapping[str, Bools]) -> str:
    """Of two classes, the one that words show, or else codes, or else the rarer."""
    rarer = min(reversed(list(rows)), key=lambda name: rows[name].sum())
    return _worded(rows) or _coded(label, rows) or rarer


def timed_event(label: ParsedColumn, rows: Mapping[str, Bools], time: str) -> str:
    """The event beside censoring. It is never guessed: in doubt, a stop is reported with the likeliest."""
    worded = len(rows) <= 2 and _worded(rows)
    if worded:
        return worded
    parsed = ParsedColumn(label.table_set, time)
    times = pd.Series(parsed.with_decimals_settled()[parsed.codes]).where(
        np.logical_or.reduce([*rows.values()])
    )
    outlasting = [name for name in rows if _outlasts(rows[name], times)]
    as_in_r = list(rows) == ["1", "2"]
    event = "2" if as_in_r else len(rows) <= 2 and _coded(label, rows)
    title = names.words(label.name)
    if event and (names.SPARED.search(title) or names.NEGATED.search(title)):
        # By custom 1 is the event under "cens", and is none under "alive". The times must bear that out.
        if not names.CUSTOMARY.search(title):
            event = min(rows, key=event.__eq__)
        if outlasting and event not in outlasting:
            text = (
                f"The event is {event!r}, as the longest times have {label.name} = {outlasting[0]}."
            )
            label.report(settled(text))
            return event
    elif event and not (as_in_r and event in outlasting):
        return event

    def rank(name: str) -> tuple[int, ...]:
        spared = value_key(name) in NO or _is_spared(value_key(name))
        return name in outlasting, name != event, spared, -rows[name].sum()

    likeliest = sorted(rows, key=rank)[:6]
    text = (
        f"With a time, the label {shown(label.name)} must tell the event from censoring, and it is not "
        f"clear which of {listed(list(rows))} is the event. Name several to count them all."
    )
    meaning = "if that is the event, and the rest are censored"
    label.report(stop(text, *(Answer(meaning, "positive", (name,)) for name in likeliest)))
    return likeliest[0]


def _outlasts(own: Bools, times: "pd.Series[float]") -> bool:
    """Whether a class clearly has the longer times and crowds out the rest at the end, as censoring does."""
    ranks = times.rank(pct=True)
    lead = ranks[own].mean() - ranks.mean()
    rest = ~own[times.notna()]
    is_clear = lead > 0 and 12 * own.sum() * lead**2 > 9 * rest.mean()  # Wilcoxon's z is over 3
    return bool(is_clear and (~own)[times >= times.quantile(0.9)].mean() < rest.mean() / 2)


def _is_spared(key: str) -> bool:
    """Such as "alive" or "no relapse", but not "not censored"."""
    return key not in NO and bool(names.SPARED.search(key)) != bool(names.NEGATED.search(key))


def _worded(classes: Collection[str]) -> str | None:
    """The one class that a word such as "dead", or "censored" for the other, shows to be the event."""
    keys = {value_key(name): name for name in classes}
    negations = {prefix + key for key in keys for prefix in ("no", "not", "non")}
    spared = {key for key in keys if _is_spared(key) or key in negations}
    events = [keys[key] for key in keys.keys() - spared if spared or names.BAD_OUTCOME.search(key)]
    return events[0] if len(events) == 1 else None


def _coded(label: ParsedColumn, classes: Collection[str]) -> str | None:
    """The class whose code in the file is 1, or that is 1 beside 0 (also "1:dead"), or yes beside no."""
    keys = {value_key(name).split(":")[0]: name for name in classes}
    declared = (table.events.get(fold(label.name), "") for table in label.table_set.tables)
    events = keys.keys() & map(value_key, declared)
    if not events and (keys.keys() & NO or len(classes) == 1):
        events = keys.keys() & YES
    return keys[min(events)] if events else None
