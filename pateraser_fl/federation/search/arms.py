"""What became of similar patients: of all together, and of the arms that a carried column makes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import by_name, fold, listed, value_key
from pateraser_fl.errors import InputError
from pateraser_fl.federation.search.similar import Match
from pateraser_fl.outcomes import kaplan_meier

_NO_TRIAL = (
    "This is no trial: the arms may differ in ways that no column shows, so a gap between their risks "
    "need not be an effect of the treatment."
)
_SMALL_ARM = 30
"""With fewer patients, the interval of a risk near a half is over 33 points wide."""
_MOST_ARMS = 10


class Arms(NamedTuple):
    """A comparison among one query's matches.

    Attributes:
        arms: the `outcome_risks` of each `arm`. The patients who lack a value come last, under None.
        balance: each encoded `feature`'s `standardised_difference`, the largest first, and its `means` by
            arm. That is the widest gap between two arms' means, over the root of the arms' mean variance.
        notes: what a reader must know.
    """

    arms: list[dict[str, Any]]
    balance: list[dict[str, Any]]
    notes: list[str]


def carried_column(schema: Schema, name: str) -> str:
    """That column as the schema spells it, or `InputError` if it is not carried."""
    for column in schema.carried:
        if fold(column) == fold(name):
            return column
    raise InputError(
        f"Column {name!r} is not carried (carried: {listed(schema.carried) or 'none'}). Set the "
        "federation up with --carry, which stores a column and keeps it out of the distance."
    )


def outcome_risks(
    matches: Sequence[Match], schema: Schema, horizon: float | None
) -> list[dict[str, Any]]:
    """For each `outcome` that the schema reports: `patients`, `events` and `risk`, from `low` to `high`.

    With a time, those are the events and Kaplan and Meier's risk `until` the horizon, or until the end of
    these patients' follow-up if that comes sooner.
    """
    times = np.array([match.time for match in matches]) if schema.time else None
    until = horizon and min(horizon, max((match.time or 0 for match in matches), default=0))
    risks = []
    for at in schema.events if matches else ():
        events = np.array([match.outcome == schema.classes[at] for match in matches])
        counted = events if times is None else events & (times <= horizon)
        risk = kaplan_meier(events, times, horizon)._asdict()
        counts = {"patients": len(matches), "events": int(counted.sum())}
        risks.append({"outcome": schema.classes[at], **counts, **risk, "until": until})
    return risks


def compare_arms(
    matches: Sequence[Match], schema: Schema, column: str, horizon: float | None
) -> Arms:
    """Compare the matches by a carried column."""
    spellings: dict[str, str] = {}
    groups: dict[str, list[Match]] = defaultdict(list)
    for match in matches:  # spellings that a category would merge are one arm
        text = match.carried[column] or ""
        groups[spellings.setdefault(value_key(text), text)].append(match)
    missing = {"": groups.pop("")} if "" in groups else {}
    named = {name: groups[name] for name in sorted(groups, key=by_name)}
    if len(named) > _MOST_ARMS:
        named = _merged(named)

    arms = []
    notes = []
    if len(named) < 2:
        found = f"only {column} = {min(named)}" if named else f"no {column}"
        notes.append(f"These patients have {found}, so there is nothing to compare; raise -k.")
    for name, own in (named | missing).items():
        arms += [{"arm": name or None, **risk} for risk in outcome_risks(own, schema, horizon)]
        who = f"{column} = {name}" if name else f"no {column}"
        if len(own) < _SMALL_ARM:
            notes.append(f"Patients with {who} are few ({len(own)}), so their risk says little.")
        last = arms[-1]["until"]
        if last != horizon:
            notes.append(f"Follow-up with {who} ends at {last:g}, so that risk is only up to then.")
    balance = _balance(named, schema) if len(named) > 1 else []
    return Arms(arms, balance, [*notes, _NO_TRIAL])


def _merged(groups: dict[str, list[Match]]) -> dict[str, list[Match]]:
    """Fewer arms: numbers by thirds of the patients, and of other values all but the commonest as one."""
    try:
        numbers = sorted(groups, key=float)
    except ValueError:
        common = sorted(groups, key=lambda name: -len(groups[name]))[: _MOST_ARMS - 1]
        rest = [match for name in groups if name not in common for match in groups[name]]
        return {name: groups[name] for name in common} | {"(any other)": rest}
    total = sum(map(len, groups.values()))
    thirds = defaultdict(list)
    below = 0
    for number in numbers:
        thirds[3 * below // total].append(number)
        below += len(groups[number])
    return {
        f"{own[0]} to {own[-1]}": [match for number in own for match in groups[number]]
        for own in thirds.values()
    }


def _balance(arms: dict[str, list[Match]], schema: Schema) -> list[dict[str, Any]]:
    """A feature is left out if it never varies, or has values in fewer than two arms."""
    features = pd.concat(
        {
            name: pd.DataFrame([match.features for match in own], columns=schema.feature_names)
            for name, own in arms.items()
        }
    )
    by_arm = features.groupby(level=0, sort=False)
    means = by_arm.mean()
    variance = by_arm.var().mean()
    # A feature that parts the arms completely varies only between them.
    variance = variance.where(variance > 0, features.var())
    gaps = (means.max() - means.min()) / variance**0.5
    gaps = gaps[(means.count() > 1) & (features.nunique() > 1)]
    return [
        {"feature": name, "standardised_difference": gap, "means": means[name].dropna().to_dict()}
        for name, gap in gaps.sort_values(ascending=False, kind="stable").items()
    ]
