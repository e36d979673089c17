"""From the ids that a user gives to the shards that hold those patients."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from pateraser_fl.arrays import Ints, Keys
from pateraser_fl.errors import InputError
from pateraser_fl.federation.site import SiteOpener
from pateraser_fl.settings import Settings

_WHOLE_FLOAT = re.compile(r"(.*:)?[0-9]+[.,]0")


class Patient(NamedTuple):
    """An id at a site, which cannot be misread as `SITE:ID` text can."""

    site: str
    id: str

    def __str__(self) -> str:
        return f"{self.site}:{self.id}"


PatientRef: TypeAlias = str | Patient
"""A bare id, `SITE:ID` or a `Patient`."""
Places: TypeAlias = dict[str, dict[int, Keys]]
"""Patient keys by site and slot."""


def locate(patients: Sequence[PatientRef], open_site: SiteOpener, *, distinct: bool = False) -> Places:
    """Where those patients' rows are. Raises `InputError` if one is unknown, erased or ambiguous.

    A patient who is named twice counts once, or is refused if they must be `distinct`.
    """
    _require_some(patients)
    settings, present = open_site.settings, set(open_site.stores.site_names())
    searches = _searches(patients, open_site, present)
    places: dict[str, dict[int, list[Keys]]] = {}
    matched, is_found = np.zeros(len(patients), np.uint64), np.zeros(len(patients), bool)
    for origin, (asked, keys) in searches.items():
        by_count: dict[int, dict[int, Ints]] = {}  # sites with as many shards look in the same slots
        for home in _homes(settings, origin, present):
            site = open_site(home)
            if site.n_shards not in by_count:
                by_count[site.n_shards] = site.candidates(keys)
            for slot, at in site.find(keys, by_count[site.n_shards]).items():
                which = asked[at]
                clash = is_found[which] & (matched[which] != keys[at])
                matched[which], is_found[which] = keys[at], True
                if (clash := clash | (matched[which] != keys[at])).any():
                    raise InputError(
                        f"Id {str(patients[which[clash][0]])!r} names more than one patient; write SITE:ID, "
                        "or set up with --shared-ids if an id is the same patient at every site."
                    )
                places.setdefault(home, {}).setdefault(slot, []).append(keys[at])
    if not is_found.all():
        respelt = [
            one if found else _respelt(one, open_site, present)
            for one, found in zip(patients, is_found, strict=True)
        ]
        return locate(respelt, open_site, distinct=distinct)
    if distinct and len(again := np.delete(np.arange(len(patients)), np.unique(matched, True)[1])):
        raise InputError(
            f"Patient {str(patients[again[0]])!r} is named twice, and would be already erased the second "
            "time; name each patient once."
        )
    return {
        home: {slot: np.concatenate(parts) for slot, parts in slots.items()} for home, slots in places.items()
    }


def _require_some(patients: Sequence[PatientRef]) -> None:
    if not patients:
        raise InputError("Name at least one patient.")


def _homes(settings: Settings, site: str, present: Collection[str]) -> list[str]:
    """The stores that may hold a patient of that site."""
    return sorted(present) if settings.shared_ids else [settings.home(site)]


def _searches(
    patients: Sequence[PatientRef], open_site: SiteOpener, present: set[str]
) -> dict[str, tuple[Ints, Keys]]:
    """For each site, every reading of each reference: its position in `patients`, and its key there."""
    settings = open_site.settings
    asked: defaultdict[str | None, list[int]] = defaultdict(list)  # None for bare ids
    ids: defaultdict[str | None, list[str]] = defaultdict(list)
    for at, one in enumerate(patients):
        for site, id_ in (one,) if isinstance(one, Patient) else _readings(one):
            asked[site].append(at)
            ids[site].append(id_)
    known = [site for site in asked if site in settings.shards]
    searched: dict[str, list[str | None]]
    if settings.shared_ids:
        searched = {"": [None, *known]}
    else:
        sites = settings.shards if None in asked else cast(list[str], known)
        searched = {site: [None, site] for site in sites if settings.home(site) in present}
    return {
        site: (
            np.fromiter(chain.from_iterable(asked[group] for group in groups), np.int64),
            settings.keys(chain.from_iterable(ids[group] for group in groups), site),
        )
        for site, groups in searched.items()
    }


def _readings(text: str) -> list[tuple[str | None, str]]:
    """The text as a bare id, and as `SITE:ID` at each of its colons."""
    if not isinstance(text, str):
        raise InputError(f"A patient id is text, got {text!r}; write {str(text)!r}.")
    if ":" not in text:
        return [(None, text)]
    return [(None, text), *((text[:cut], text[cut + 1 :]) for cut, sign in enumerate(text) if sign == ":")]


def _respelt(patient: PatientRef, open_site: SiteOpener, present: set[str]) -> PatientRef:
    """An id that was not found, as the readers spell it (17.0 as 17); or else why it is refused."""
    settings, name = open_site.settings, repr(str(patient))
    for origin, (_, keys) in _searches([patient], open_site, present).items():
        for site in map(open_site, _homes(settings, origin, present)):
            if np.isin(keys, site.being_erased()).any():
                raise InputError(f"The erasure of patient {name} is already filed; run what is pending.")
            if site.store.erased(keys).any():
                raise InputError(f"Patient {name} is already erased; leave the id out.")
    if isinstance(patient, str) and _WHOLE_FLOAT.fullmatch(patient):
        return patient[:-2]
    raise InputError(
        f"There is no patient {name}; check the id (007 is not 7, and rows without a label are not kept)."
    )


def absent_keys(patients: Sequence[str], open_site: SiteOpener) -> dict[str, list[Keys]]:
    """By site, the keys of patients who have no rows. Raises `InputError` if one has, or lacks a site."""
    _require_some(patients)
    settings, found = open_site.settings, dict[str, list[Keys]]()
    present = open_site.stores.site_names()
    sites = [name for name in settings.shards if settings.home(name) in present]
    for text in patients:
        named = [(site, id_) for site, id_ in _readings(text) if site in sites]
        if not named and len(sites) > 1 and not settings.shared_ids:
            raise InputError(f"Id {text!r} could be at any site; write SITE:ID.")
        site, id_ = named[0] if named else (next(iter(sites), ""), text)
        keys = settings.keys([id_], str(site))
        for home in _homes(settings, str(site), present):
            if open_site(home).find(keys):
                raise InputError(f"Patient {text!r} has rows; erase them the usual way.")
            found.setdefault(home, []).append(keys)
    return found
