"""Finding a site, or a delivery of rows, whose data is far from the rest."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import fold, folded, listed
from pateraser_fl.federation.site import Site, SiteOpener
from pateraser_fl.federation.site_checks import discordance
from pateraser_fl.federation.site_checks.discordance import FEWEST_ROWS, Departure
from pateraser_fl.federation.site_checks.profiles import Profiles, n_patients
from pateraser_fl.findings import Answer, Finding, stop
from pateraser_fl.methods.exact import Exact
from pateraser_fl.storage.database import DamageError
from pateraser_fl.storage.records import CoordinatorState

CHECKS = ("outcome rate", "scale", "direction")
_NO_TWO = "there are no two sites with enough rows to compare"


@dataclass(frozen=True)
class Flag:
    """A reason to look at a site's data. `check` is one of `CHECKS`."""

    site: str
    check: str
    message: str


@dataclass(frozen=True)
class SiteChecks:
    """What was found, and what could not be looked at.

    Attributes:
        checked: the sites that had enough rows.
        unchecked: the reason, for each check that could not be made at all.
        too_small: the other sites.
    """

    flags: tuple[Flag, ...] = ()
    checked: tuple[str, ...] = ()
    unchecked: Mapping[str, str] = field(default_factory=dict)
    too_small: tuple[str, ...] = ()

    @property
    def warnings(self) -> list[str]:
        """The message of each flag."""
        return [flag.message for flag in self.flags]

    @property
    def summary(self) -> str:
        """How much was checked, in a sentence or two."""
        made = [check for check in CHECKS if check not in self.unchecked]
        flagged = {flag.site for flag in self.flags}
        parts = []
        if made:
            parts.append(
                f"Sites checked for {', '.join(made)}: {len(self.checked):,}; flagged: {len(flagged):,}."
            )
        for reason in dict.fromkeys(self.unchecked.values()):
            names = [check for check, why in self.unchecked.items() if why == reason]
            parts.append(f"The sites' {', '.join(names)}: unchecked, since {reason}.")
        if made and self.too_small:
            parts.append(f"Unchecked, with too few rows to go by: {listed(self.too_small)}.")
        return " ".join(parts)

    def stops(self, accepted: Collection[str]) -> list[Finding]:
        """A stop for each flagged site that is not among those `accepted`."""
        messages: dict[str, list[str]] = {}
        for flag in self.flags:
            if fold(flag.site) not in named_sites(accepted):
                messages.setdefault(flag.site, []).append(flag.message)
        return [
            stop(" ".join(texts), Answer("if you have checked these rows", "accept", (site,)))
            for site, texts in messages.items()
        ]

    def to_json(self) -> dict[str, Any]:
        """The fields, for a command's JSON."""
        return asdict(self)


def named_sites(answer: Collection[str]) -> set[str]:
    """The `fold` of each site that an answer names: one, or a list."""
    return folded([answer] if isinstance(answer, str) else answer)


def check_updates(open_site: SiteOpener, state: CoordinatorState) -> SiteChecks:
    """Compare each site with the others, by the masked updates of their shards."""
    method = open_site.settings.method
    task = open_site.task
    updates = state.updates.stacked()
    if updates is None:
        return _unchecked("no shard has sent an update")
    if not isinstance(method, Exact) or Exact.update_shapes(method, task).keys() - updates.arrays:
        return _unchecked("the updates do not show that")
    owners = [shard.site for shard in state.updates.speaking]
    names, site_of = np.unique(np.array(owners, object), return_inverse=True)
    profiles = Profiles.of_updates(updates, site_of, method.bounds(task), task.scale)
    large = discordance.has_enough_rows(profiles)
    if large.sum() < 2:
        return _unchecked(_NO_TWO)
    sites = {shard.site for shard in state.shards}
    return _compared(profiles.take(large), list(names[large]), sites, open_site.settings.schema)


def check_joining(cohort: Cohort, stored: Iterable[Site] = ()) -> SiteChecks:
    """Compare each of the cohort's sites with its others and the `stored` ones, by their rows."""
    joining = cohort.positions_by_site()
    large = [name for name, at in joining.items() if len(set(cohort.ids[at])) >= FEWEST_ROWS]
    groups: list[Any] = [cohort.take(joining[name]) for name in large]
    for site in stored if large else ():
        with suppress(DamageError):
            groups.append(site.training_rows())
    groups = [rows for rows in groups if n_patients(rows) >= FEWEST_ROWS]
    if len(groups) < 2:
        return _unchecked(_NO_TWO)
    return _compared(Profiles.of_rows(groups, cohort.schema), large, joining, cohort.schema)


def check_new_rows(open_site: SiteOpener, cohort: Cohort) -> SiteChecks:
    """Compare rows for sites that take part with those that each holds."""
    settings = open_site.settings
    delivered = cohort.positions_by_site()
    flags: list[Flag] = []
    checked = []
    unchecked = dict[str, str]()
    for name, at in delivered.items():
        stored = open_site(settings.store_name(name)).training_rows()
        stored = stored.take(stored.sites == name)
        groups: list[Any] = [cohort.take(at), stored]
        if min(map(n_patients, groups)) >= FEWEST_ROWS:
            profiles = Profiles.of_rows(groups, settings.schema)
            words = ("The delivery to site", "the site's stored rows")
            found = _compared(profiles, [name], (), settings.schema, *words)
            flags += found.flags
            checked.append(name)
            unchecked |= found.unchecked
    return SiteChecks(
        tuple(flags), tuple(checked), unchecked, tuple(sorted(delivered.keys() - checked))
    )


def _unchecked(reason: str) -> SiteChecks:
    return SiteChecks(unchecked=dict.fromkeys(CHECKS, reason))


def _compared(
    profiles: Profiles,
    checked: Sequence[str],
    sites: Iterable[str],
    schema: Schema,
    subject: str = "Site",
    others: str = "the other sites",
) -> SiteChecks:
    """Flag those that stand out among the first groups. They are the `checked` ones of the `sites`."""
    unchecked = {}
    if schema.binary.all():
        unchecked["scale"] = "no column holds measurements"
    opposed = discordance.directions(profiles, timed=bool(schema.time))
    if opposed is None:
        unchecked["direction"] = "too little separates the classes in the rows to compare with"
    found = (
        discordance.outcome_rates(profiles),
        discordance.scales(profiles, ~schema.binary),
        opposed,
    )
    flags = []
    for at, site in enumerate(checked):
        for check, departures in zip(CHECKS, found, strict=True):
            own = [departure for departure in departures or () if departure.at == at]
            if own:
                text = _described(check, own, others, schema)
                flags.append(Flag(site, check, f"{subject} {site} {text}."))
    return SiteChecks(tuple(flags), tuple(checked), unchecked, tuple(sorted({*sites} - {*checked})))


def _described(check: str, found: list[Departure], others: str, schema: Schema) -> str:
    _, number, own, usual, in_spread = found[0]
    if check == "direction":
        if own < 0:
            return f"has risk factors that oppose those in {others}; the outcome may be inverted"
        return f"shows little of the link between columns and outcome in {others}; outcomes may be mismatched"
    side = "higher" if own > usual else "lower"
    if check == "scale":
        # A masked update shows only clipped values, so the site's own mean is not known.
        name, *rest = (schema.feature_names[one.number] for one in found)
        text = f"has much {side} values of {name} than {others}, whose mean is about {usual:,.4g}"
        if in_spread:
            text = f"has a much {side} spread of {name} than {others}"
        if rest:
            text += f", and also differs in {listed(rest)}"
        return f"{text}; check the units and missing codes"
    if schema.time:
        return (
            f"has a much {side} rate of {schema.label}, for its follow-up, than {others}; check how the "
            "event is coded, and the unit of time"
        )
    if number not in schema.events:  # of two classes, the first is the event
        number = 0
        own = 1 - own
        usual = 1 - usual
    return (
        f"has {schema.label} = {schema.classes[number]} in about {own:.0%} of its rows, "
        f"against {usual:.0%} in {others}; check how the outcome is coded"
    )
