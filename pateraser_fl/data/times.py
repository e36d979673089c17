"""From the time column to each row's follow-up."""

import numpy as np

from pateraser_fl.arrays import Floats, Ints, Texts
from pateraser_fl.data.frames import pd
from pateraser_fl.data.infer.checks import code_stops
from pateraser_fl.data.infer.kinds import holds_dates
from pateraser_fl.data.parsed import FEW_VALUES, ParsedColumn, TableSet, if_meant, split_marker
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.sites import convert_units
from pateraser_fl.data.spelling import fold, folded, listed, shown
from pateraser_fl.findings import Answer, Finding, StopError, settled, stop

_OTHER_UNIT = 4
"""Where three events in four come so many times later or sooner than is usual, the unit may be another."""


def read_times(table_set: TableSet, schema: Schema, labels: Ints) -> Floats:
    """(n,) the time of each of the rows, whose `labels` are 1 for an event; NaN where it has none.

    Such a row is left out only once the user has named a marker for the column: times are often missing
    for the censored alone, and the rest would then overstate every risk.
    """
    name = str(schema.time)
    parsed = ParsedColumn(table_set, name, is_label=True)
    dates = f"The time {shown(name)} looks like dates; give the time since the start of follow-up."
    if holds_dates(parsed):
        raise StopError([stop(dates)])
    values = parsed.distinct
    if len(values) > FEW_VALUES and values[0] > max(1900, values[-1] / 2):  # years, or day numbers
        parsed.report(stop(dates, if_meant(name)))

    numbers = parsed.numbers(with_stand_ins=False)
    negative = numbers < 0
    parsed.refuse(negative, "is a negative time; correct it")
    numbers[negative] = np.nan
    times = numbers[parsed.codes] + 0.0  # -0.0 becomes 0.0
    # Many are censored at the study's end, which may lie well after the last event.
    ended = (labels == 0) & (times == np.fmax.reduce(times)) & (times % 100 != 99)
    table_set.findings += code_stops(name, times[~ended])
    convert_units(times, name, schema, table_set.sites)
    if (times < 0).any():
        parsed.report(stop(f"A site's units make the time {shown(name)} negative; correct them."))
    table_set.findings += _unit_stops(np.where(labels, times, np.nan), table_set.sites, schema)

    lacking = np.isnan(times) & ~(negative | parsed.words)[parsed.codes]
    if lacking.any():
        rows = (
            f"{lacking.sum():,} of {len(times):,} rows, {labels[lacking].sum():,} of them events, "
            f"have no time (first: {table_set.where(lacking, name)})"
        )
        if fold(name) in folded(split_marker(entry)[0] for entry in table_set.missing):
            parsed.report(settled(f"{rows}, and are left out."))
        else:
            text = f"{rows}; a censored patient's time is that of the last contact."
            parsed.report(stop(text, Answer("to leave them out", "missing", (f"{name}=NA",))))
    return times


def _unit_stops(times: Floats, sites: Texts, schema: Schema) -> list[Finding]:
    """Name the sites whose times of events are far from the baseline's middle, or the largest site's."""
    by_site = pd.Series(times).groupby(sites)
    counts = by_site.count()
    source = "set-up" if schema.baseline else str(counts.idxmax())
    usual = schema.baseline[2][0] if schema.baseline else by_site.median()[source]
    late = by_site.quantile(0.25) > _OTHER_UNIT * usual
    early = by_site.quantile(0.75) < usual / _OTHER_UNIT
    far = list(counts.index[(late | early) & (counts >= FEW_VALUES)])
    text = (
        f"The events at {listed(far, 3)} come far from the median {schema.time!r} at {source}, {usual:.3g}; "
        "if that is another unit, convert it in the file or in the schema."
    )
    return (
        [stop(text, if_meant(str(schema.time), "if the patients differ so"))]
        if far and usual
        else []
    )
