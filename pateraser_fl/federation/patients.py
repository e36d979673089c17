"""From the ids that a user gives to the shards that hold those patients."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from pateraser_fl.arrays import NOBODY, Ints, Keys
from pateraser_fl.data.ids import ListedId, as_floats, clean_id, loose_id
from pateraser_fl.data.spelling import fold, listed, tidy
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.identity import (
    CAUSE,
    DIFFERENT,
    SAME,
    ErasedIds,
    Respelled,
    require_choice,
)
from pateraser_fl.federation.site import SiteOpener
from pateraser_fl.findings import Answer, raise_stops, stop
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import Mark
from pateraser_fl.storage.stores import ANYWHERE


class Patient(NamedTuple):
    """An `id` at a `site`, which cannot be misread as `SITE:ID` text can."""

    site: str
    id: str

    def __str__(self) -> str:
        return f"{self.site}:{self.id}"


PatientRef: TypeAlias = str | Patient
"""A bare id, `SITE:ID` or a `Patient`."""

Places: TypeAlias = dict[str, dict[int, Keys]]
"""Patient keys by site and slot."""


class Standing(NamedTuple):
    """What a federation knows of an id.

    Attributes:
        state: "pending" means that the erasure is filed and has no receipt yet.
        exact: False if it matches only loosely, as 7 matches 007.
        stored_as: the id of a stored patient who matches loosely, as the site spells it.
        stores: the sites at which that was found.
        marks: in a store on disk, the patient's erasures and readmissions in turn.
    """

    state: Literal["stored", "pending", "erased", "unknown"]
    exact: bool = True
    stored_as: str = ""
    stores: tuple[str, ...] = ()
    marks: tuple[Mark, ...] = ()


def locate(
    patients: Sequence[PatientRef],
    open_site: SiteOpener,
    *,
    distinct: bool = False,
) -> Places:
    """Where those patients' rows are. Raises `InputError` if one is unknown, erased or ambiguous.

    A patient who is named twice counts once, or is refused if they must be `distinct`.
    """
    patients = resolved(patients, open_site)
    places, found = find(patients, open_site)
    seen = set()
    for patient in patients:
        if patient not in found:
            raise _refusal(patient, standing(patient, open_site))
        if distinct and found[patient] in seen:
            raise InputError(
                f"Patient {str(patient)!r} is named twice, and would be already erased the second time; "
                "name each patient once."
            )
        seen.add(found[patient])

    # An old request that is sent again must not reach another site's patient of the same number.
    if open_site.stores.on_disk and not open_site.settings.shared_ids:
        bare = [one for one in patients if isinstance(one, str) and clean_id(one) == found[one].id]
        for patient, site in _erased_at(bare, open_site).items():
            if site != found[patient].site:
                raise InputError(
                    f"Id {patient!r} is stored at {found[patient].site}, and was erased at {site}; "
                    "write SITE:ID."
                )
    return places


def find(
    patients: Sequence[PatientRef], open_site: SiteOpener
) -> tuple[Places, dict[PatientRef, Patient]]:
    """The places of those who are stored, and the patient for whom each of their references stands.

    The first search is the quick one: `SITE:ID` reads only that site's store.
    """
    places: Places = {}
    found: dict[PatientRef, Patient] = {}
    for thorough in (False, True):
        missing = [patient for patient in patients if patient not in found]
        for origin, spellings in searches(missing, open_site, thorough).items():
            keys = open_site.settings.keys([id_ for id_, _ in spellings], origin)
            # Sites with as many shards look in the same slots.
            candidates: dict[int, dict[int, Ints]] = {}
            for site in open_site.holding(origin):
                if site.n_shards not in candidates:
                    candidates[site.n_shards] = site.candidates(keys)
                for slot, at in site.find(keys, candidates[site.n_shards]).items():
                    slots = places.setdefault(site.name, {})
                    slots[slot] = np.concatenate([slots.get(slot, NOBODY), keys[at]])
                    for position in at.tolist():
                        id_, reference = spellings[position]
                        patient = Patient(origin, clean_id(id_))
                        if found.setdefault(reference, patient) != patient:
                            raise InputError(
                                f"Id {str(reference)!r} names more than one patient; write SITE:ID, or set "
                                "up with --shared-ids if an id is the same patient at every site."
                            )
    return places, found


def standing(patient: PatientRef, open_site: SiteOpener) -> Standing:
    """Whether the patient is stored, being erased, erased or unknown. An exact match outranks a loose one."""
    patients = resolved([patient], open_site)
    places, found = find(patients, open_site)
    if places:
        ((origin, id_),) = found.values()
        return Standing(
            "stored", True, "", tuple(places), ErasedIds(open_site, origin).marks([id_])
        )
    for exact in (True, False):  # a loose search reads all the rows of the sites
        matches = []
        for origin, spellings in searches(patients, open_site, True).items():
            ids = [id_ for id_, _ in spellings]
            erased = ErasedIds(open_site, origin)
            stores = tuple(site.name for site in open_site.holding(origin))
            if erased.among(ids, loosely=not exact):
                pending = erased.any_pending(ids, loosely=not exact)
                marks = erased.marks(ids, loosely=not exact)
                matches.append(
                    Standing("pending" if pending else "erased", exact, "", stores, marks)
                )
            elif not exact:
                for _, id_ in _like(ids, origin, open_site):
                    matches.append(Standing("stored", False, id_, stores))
        if matches:
            return min(matches, key=lambda match: match.state != "pending")
    return Standing("unknown")


def erased_among(patients: Sequence[PatientRef], open_site: SiteOpener) -> set[PatientRef]:
    """Those that name an erased patient exactly, and no stored one. The erasure may be pending."""
    _, stored = find(patients, open_site)
    return set(_erased_at([one for one in patients if one not in stored], open_site))


def lookalikes(patients: Sequence[PatientRef], open_site: SiteOpener) -> list[Patient]:
    """The other stored patients whose ids match those loosely. This reads all the rows of their sites."""
    found: set[Patient] = set()
    for origin, spellings in searches(patients, open_site, False).items():
        ids = {id_ for id_, _ in spellings}
        found.update(other for other in _like(ids, origin, open_site) if other.id not in ids)
    return sorted(found)


def resolved(patients: Sequence[PatientRef], open_site: SiteOpener) -> list[PatientRef]:
    """One or more references. A line of a file of ids is taken as written if a patient has that id."""
    if not patients:
        raise InputError("Name at least one patient.")
    written = [patient.as_written for patient in patients if isinstance(patient, ListedId)]
    known = {*find(written, open_site)[1], *_erased_at(written, open_site)} if written else ()
    meant: list[PatientRef] = []
    for patient in patients:
        if isinstance(patient, ListedId):
            meant.append(patient.as_written if patient.as_written in known else str(patient))
        elif isinstance(patient, str | Patient):
            meant.append(patient)
        else:
            raise InputError(f"A patient id is text, got {patient!r}; write {str(patient)!r}.")
    return meant


def require_ids_meant(patients: Sequence[PatientRef], open_site: SiteOpener) -> None:
    """Stop if a number would be taken for a row's, where the table may have had ids of its own."""
    schema = open_site.settings.schema
    if schema.id_column or schema.row_numbers or open_site.stores.facts.get("row_numbers"):
        return
    if any(str(patient).rpartition(":")[2].isdigit() for patient in patients):
        text = (
            "This federation was set up without an id column, so 17 would mean the table's 17th row, and "
            "not the patient whose id is 17. Look up their rows, or set it up again with the id column."
        )
        raise_stops([stop(text, Answer("if these are row numbers", "row_numbers"))])


def other_spellings(
    patients: Sequence[PatientRef], open_site: SiteOpener, respelled: Respelled
) -> list[Patient]:
    """The lookalikes to erase with those patients, where an earlier release stored them unasked."""
    require_choice("respelled", respelled, get_args(Respelled))
    patients = resolved(patients, open_site)
    if not open_site.settings.shared_ids:
        patients = list(find(patients, open_site)[1].values())
    others = [] if respelled == "different" else lookalikes(patients, open_site)
    if others and respelled == "stop":
        ids = listed([other.id for other in others])
        raise_stops([stop(f"Also stored, and different {CAUSE}: {ids}.", SAME, DIFFERENT)])
    return others


def absent(patients: Sequence[PatientRef], open_site: SiteOpener) -> dict[str, list[str]]:
    """By site, the ids of patients who have no rows. One who has, under any spelling, is refused."""
    settings = open_site.settings
    present = [
        name for name in settings.shards if settings.store_name(name) in open_site.stores.sites
    ]
    placed = at_sites(resolved(patients, open_site), settings, present)
    unlisted = list(set(placed) - erased_among(placed, open_site))
    stored = [*find(unlisted, open_site)[1].values(), *lookalikes(unlisted, open_site)]
    if stored:
        raise InputError(f"Patient {min(stored).id!r} has rows; erase them the usual way.")
    by_site = defaultdict(list)
    for site, id_ in placed:
        by_site[site].append(id_)
    return by_site


def at_sites(
    patients: Sequence[PatientRef],
    settings: Settings,
    likely: Sequence[str],
) -> list[Patient]:
    """References to patients who may have no rows, each with its site, which may have withdrawn.

    A bare id is at the one `likely` site.
    """
    sites = site_spellings([*settings.shards, *likely])
    placed = []
    for patient in patients:
        readings = _with_site(patient)
        named = [(sites.get(site) or sites.get(fold(site)), id_) for site, id_ in readings]
        known = [Patient(site, clean_id(id_)) for site, id_ in named if site]
        if known:
            placed.append(known[0])
        elif readings:
            site = readings[0].site
            raise InputError(f"There is no site {site!r}; {suggest(site, settings.shards)}")
        elif len(likely) == 1 or settings.shared_ids:
            placed.append(Patient(next(iter(likely), ""), clean_id(str(patient))))
        else:
            raise InputError(f"Id {patient!r} could be at any site; write SITE:ID.")
    return placed


def site_spellings(names: Sequence[str]) -> dict[str, str]:
    """Each site by its name, and by its name in any case. The later of two that differ only so wins."""
    return {fold(name): name for name in names} | {name: name for name in names}


def searches(
    patients: Sequence[PatientRef], open_site: SiteOpener, thorough: bool
) -> dict[str, list[tuple[str, PatientRef]]]:
    """For each site, every id that a reference may stand for there, with that reference.

    Unless `thorough`, text that names a site is looked for at that site alone. Where ids were not screened,
    one patient may be both 17 and 17.0, and both are always looked for.
    """
    settings = open_site.settings
    floats = thorough or open_site.stores.unscreened_ids
    wanted = defaultdict[str, list[tuple[str, PatientRef]]](list)
    for patient in patients:
        readings = [reading for reading in _with_site(patient) if reading.site in settings.shards]
        if isinstance(patient, str):  # the whole text may be an id
            sites = [site for site, _ in readings] if readings and not thorough else [ANYWHERE]
            readings += [Patient(site, patient) for site in sites]
        for site, id_ in readings:
            clean = clean_id(id_)
            spellings = {id_, clean, *as_floats(clean)} if floats else {id_, clean}
            wanted[ANYWHERE if settings.shared_ids else site] += [
                (one, patient) for one in spellings
            ]
    if settings.shared_ids or ANYWHERE not in wanted:
        return wanted
    return {site: wanted[ANYWHERE] + wanted[site] for site in settings.shards}


def _erased_at(patients: Sequence[PatientRef], open_site: SiteOpener) -> dict[PatientRef, str]:
    """For each reference that names an erased patient exactly, that patient's site."""
    found: dict[PatientRef, str] = {}
    for origin, spellings in searches(patients, open_site, True).items():
        erased = ErasedIds(open_site, origin).among(id_ for id_, _ in spellings)
        if erased:
            found |= {patient: origin for id_, patient in spellings if id_ in erased}
    return found


def _with_site(patient: PatientRef) -> list[Patient]:
    """The readings that name a site: text is read as `SITE:ID` at each of its colons."""
    if isinstance(patient, Patient):
        return [patient]
    parts = patient.split(":")
    readings = []
    for cut in range(1, len(parts)):
        site = ":".join(parts[:cut])
        id_ = ":".join(parts[cut:])
        readings += [Patient(spelling, id_) for spelling in {site, tidy(site)}]
    return readings


def _like(
    ids: Iterable[str],
    origin: str,
    open_site: SiteOpener,
) -> list[Patient]:
    forms = set(map(loose_id, ids))
    return [
        Patient(origin or site.name, id_)
        for site in (open_site.holding(origin) if forms else ())
        for id_ in site.ids_like(forms, origin)
    ]


def _refusal(patient: PatientRef, known: Standing) -> InputError:
    """Why a patient who was not found cannot be erased."""
    name = repr(str(patient))
    how = "" if known.exact else " under another spelling"
    reasons = {
        "pending": f"The erasure of patient {name} is already filed{how}; run what is pending.",
        "erased": f"Patient {name} is already erased{how}; leave the id out.",
        "stored": f"There is no patient {name}, but there is {known.stored_as!r}, which differs only in "
        "case or in how a number is written; give that id if it is the one.",
        "unknown": f"There is no patient {name}; check the id. Rows without a label are not kept: "
        "`erase --absent` keeps out someone who has none.",
    }
    return InputError(reasons[known.state])
