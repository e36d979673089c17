"""Finding a site, or a delivery of rows, whose data is far from the rest."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import fold, folded, listed
from pateraser_fl.federation.patients import site_spellings
from pateraser_fl.federation.site_checks import discordance
from pateraser_fl.federation.site_checks.discordance import FEWEST_ROWS, Departure
from pateraser_fl.federation.site_checks.profiles import (
    Profiles,
    profiles_of_rows,
    profiles_of_updates,
)
from pateraser_fl.findings import Answer, Finding, stop
from pateraser_fl.methods.exact import Exact
from pateraser_fl.storage.database import DamageError

if TYPE_CHECKING:
    from pateraser_fl.federation.federation import Federation

CHECKS = ("outcome rate", "scale", "direction")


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
        names = folded([accepted] if isinstance(accepted, str) else accepted)
        messages: dict[str, list[str]] = {}
        for flag in self.flags:
            if fold(flag.site) not in names:
                messages.setdefault(flag.site, []).append(flag.message)
        return [
            stop(" ".join(texts), Answer("if you have checked these rows", "accept", (site,)))
            for site, texts in messages.items()
        ]

    def to_json(self) -> dict[str, Any]:
        """The fields, for a command's JSON."""
        return asdict(self)


def check_sites(federation: "Federation") -> SiteChecks:
    """Compare each site with the others, from the coordinator's updates alone. No message is sent.

    Example:
        for warning in check_sites(federation).warnings:
            print(warning)
    """
    settings = federation.settings
    method = settings.method
    task = federation.coordinator.task
    table = federation.coordinator.state.updates
    updates = table.stacked()
    if updates is None:
        return _unchecked("no shard has sent an update")
    if not (
        isinstance(method, Exact)
        and Exact.update_shapes(method, task).keys() <= updates.arrays.keys()
    ):
        return _unchecked("the updates do not show that")
    owners = np.array([shard.site for shard in sorted(table) if table[shard] is not None], object)
    names, site_of = np.unique(owners, return_inverse=True)
    profiles = profiles_of_updates(updates, site_of, method.bounds(task), task.scale)
    large = discordance.has_enough_rows(profiles)
    if large.sum() < 2:
        return _unchecked("there are no two sites with enough rows to compare")
    names = names[large]
    found, unknown = _findings(profiles.take(large), settings.schema)
    flags = []
    for at, name in enumerate(names):
        flags += _flags(name, f"Site {name}", "the other sites", found, at, settings.schema)
    small = {shard.site for shard in federation.shards} - set(names)
    return SiteChecks(tuple(flags), tuple(names), unknown, tuple(sorted(small)))


def check_delivery(federation: "Federation", cohort: Cohort) -> SiteChecks:
    """Compare new rows with those that their sites hold, at each site. Call it before they are stored.

    The rows of a site that is new are passed over: `check_joining` compares it with the others.
    """
    settings = federation.settings
    schema = federation.settings.schema
    spelling = site_spellings(federation.sites)
    flags = []
    checked = []
    small = []
    unchecked = dict[str, str]()
    for given, at in cohort.positions_by_site().items():
        name = spelling.get(given) or spelling.get(fold(given))
        if name is None:
            continue
        stored = federation.open_site(settings.store_name(name)).training_rows()
        stored = stored.take(stored.sites == name)
        if min(len(at), len(stored)) < FEWEST_ROWS:
            small.append(name)
            continue
        groups = [(cohort.features[at], cohort.labels[at]), (stored.features, stored.labels)]
        found, unknown = _findings(
            profiles_of_rows(groups, schema.binary, len(schema.classes)), schema
        )
        checked.append(name)
        unchecked |= unknown
        flags += _flags(
            name, f"The delivery to site {name}", "the site's stored rows", found, 0, schema
        )
    return SiteChecks(tuple(flags), tuple(checked), unchecked, tuple(small))


def check_joining(cohort: Cohort, federation: "Federation | None" = None) -> SiteChecks:
    """Compare each of the cohort's sites with its others and the federation's, by their rows."""
    schema = cohort.schema
    joining = cohort.positions_by_site()
    groups = {name: (cohort.features[at], cohort.labels[at]) for name, at in joining.items()}
    for site in map(federation.open_site, federation.stores.sites) if federation else ():
        with suppress(DamageError):
            rows = site.training_rows()
            groups[site.name] = (rows.features, rows.labels)
    large = [name for name, (_, labels) in groups.items() if len(labels) >= FEWEST_ROWS]
    checked = tuple(name for name in large if name in joining)
    if len(large) < 2 or not checked:
        return _unchecked("there are no two sites with enough rows to compare")
    profiles = profiles_of_rows(
        list(map(groups.__getitem__, large)), schema.binary, len(schema.classes)
    )
    found, unknown = _findings(profiles, schema)
    flags = []
    for at, name in enumerate(checked):
        flags += _flags(name, f"Site {name}", "the other sites", found, at, schema)
    return SiteChecks(tuple(flags), checked, unknown, tuple(sorted(joining.keys() - set(checked))))


def _unchecked(reason: str) -> SiteChecks:
    return SiteChecks(unchecked=dict.fromkeys(CHECKS, reason))


def _findings(profiles: Profiles, schema: Schema) -> tuple[list[Departure], dict[str, str]]:
    """The findings of the checks that can be made, and the reason for each that cannot."""
    unchecked = {}
    if schema.binary.all():
        unchecked["scale"] = "no column holds measurements"
    opposed = discordance.directions(profiles)
    if opposed is None:
        unchecked["direction"] = "too little separates the classes in the rows to compare with"
    found = discordance.outcome_rates(profiles) + discordance.scales(profiles, ~schema.binary)
    return found + (opposed or []), unchecked


def _flags(
    site: str,
    subject: str,
    others: str,
    found: list[Departure],
    at: int,
    schema: Schema,
) -> list[Flag]:
    """A flag for each check in which group `at` stands out from the `others`."""
    flags = []
    for check in CHECKS:
        own = [finding for finding in found if finding.at == at and finding.check == check]
        if own:
            flags.append(Flag(site, check, f"{subject} {_described(own, others, schema)}."))
    return flags


def _described(found: list[Departure], others: str, schema: Schema) -> str:
    first = found[0]
    if first.check == "outcome rate":
        number = first.number
        own = first.own[0]
        usual = first.usual[0]
        # Of two classes, the first is the event.
        if number not in getattr(schema, "events", (number,)):
            number = 0
            own = 1 - own
            usual = 1 - usual
        text = (
            f"has {schema.label} = {schema.classes[number]} in about {own:.0%} of its rows, "
            f"against {usual:.0%} in {others}; check how the outcome is coded"
        )
    elif first.check == "scale":
        # A masked update shows only clipped values, so the site's own mean is not known.
        name, *rest = (schema.feature_names[one.number] for one in found)
        side = "higher" if first.own[0] > first.usual[0] else "lower"
        text = f"has much {side} values of {name} than {others}, whose mean is about {first.usual[0]:,.4g}"
        if abs(first.own[0] - first.usual[0]) < first.usual[1]:
            side = "more" if first.own[1] > first.usual[1] else "less"
            text = f"has values of {name} that vary much {side} than in {others}"
        if rest:
            text += f", and also differs in {listed(rest)}"
        text += "; check the units and missing codes"
    elif first.own[0] < 0:
        text = f"has risk factors that oppose those in {others}; the outcome may be inverted"
    else:
        text = f"shows little of the link between columns and outcome in {others}; outcomes may be mismatched"
    return text
