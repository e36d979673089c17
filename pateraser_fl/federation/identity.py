"""Who the ids of a new export are: stored patients, erased ones, or strangers, however they are spelled.

A loose match (see `loose_id`) decides what happens to a row. It never changes a stored patient's key.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from pateraser_fl.arrays import Ints, Keys
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.ids import as_floats, clean_id, likely_spellings, lookalike_stops, loose_id
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import folded, shown
from pateraser_fl.errors import InputError
from pateraser_fl.federation.site import LOOSE, SiteOpener, erasure_keys
from pateraser_fl.findings import Answer, Finding, settled, stop
from pateraser_fl.learning.rows import Rows
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import Mark, is_erased
from pateraser_fl.storage.stores import ANYWHERE, SiteStore

Respelled: TypeAlias = Literal["stop", "same", "different"]
"""What an id that matches a patient's only loosely means: stop and ask, that patient, or someone else."""

SAME = Answer("if they are the same patients", "respelled", "same")
DIFFERENT = Answer("if they are other people", "respelled", "different")
CAUSE = "only in letter case, leading zeros or how a number is written"
_ENOUGH_TO_TELL = 20
_FEW = 0.1
"""An export of enough patients to tell, and half the site's size, should match more than this share."""


@dataclass(frozen=True)
class Answers:
    """What the user has said about an export. Each has a flag of the same name.

    Attributes:
        append, replace: a known patient's new rows join their stored ones, or take their place. Neither
            is needed where the export has all those stored rows.
        readmit: take back the patients who had asked to be erased, all or those named.
        respelled: what an id means that matches a stored patient's only loosely, as 7 matches 007:
            "stop", "same" or "different". Unless "different", an erased patient's is skipped.
        erased_elsewhere: for an id that was erased at another site: "stop", "skip" or "store".
        new_patients: those who look like stored ones under other ids are new.
        new_site: let sites join that have never taken part.
        rejoin, skip_site: the sites that have withdrawn, and join again or are left out from now on.
        accept: the sites whose rows are right, though the site checks flag them.
        outside_scale: let a site join whose rows lie far outside the federation's scale.
    """

    append: bool = False
    replace: bool = False
    readmit: bool | Sequence[Any] = False
    respelled: Respelled = "stop"
    erased_elsewhere: Literal["stop", "skip", "store"] = "stop"
    new_patients: bool = False
    new_site: bool = True
    rejoin: Collection[str] = ()
    skip_site: Collection[str] = ()
    accept: Collection[str] = ()
    outside_scale: bool = False

    def __post_init__(self) -> None:
        require_choice("respelled", self.respelled, get_args(Respelled))
        require_choice("erased_elsewhere", self.erased_elsewhere, ("stop", "skip", "store"))
        if self.append and self.replace:
            raise InputError("Either append or replace, but not both.")


@dataclass(frozen=True, eq=False)
class ErasedIds:
    """Asks every list that could know whether ids from the site `origin` are those of erased patients."""

    open_site: SiteOpener
    origin: str

    @property
    def stores(self) -> list[SiteStore]:
        """Those, of former sites too, that list someone from there as erased."""
        settings = self.open_site.settings
        names = {ANYWHERE, settings.store_name(self.origin)}
        if settings.shared_ids:
            names.update(self.open_site.stores.erased_names())
        stores = map(self.open_site.stores.open_site, sorted(names))
        return [store for store in stores if store.has_erased()]

    def marks(self, ids: Iterable[str], loosely: bool = False) -> tuple[Mark, ...]:
        """The erasures and readmissions of the patient whom those ids spell."""
        _, keys = self._spelled(ids, loosely)
        found = [tuple(marks) for store in self.stores for marks in store.marks(keys).values()]
        return max(
            found, key=lambda marks: (is_erased(marks), len(marks), marks[-1].ticket), default=()
        )

    def among(self, ids: Iterable[str], loosely: bool = False) -> set[str]:
        """Those of the ids that are an erased patient's."""
        stores = self.stores
        owners, keys = self._spelled(ids if stores else (), loosely)
        return {id_ for store in stores for id_ in owners[store.erased(keys)]}

    def any_pending(self, ids: Iterable[str], loosely: bool) -> bool:
        """Whether the erasure of one of them is filed, and has not reached the client."""
        keys = set(self._spelled(ids, loosely)[1])
        sites = self.open_site.holding(self.origin)
        return any(keys.intersection(site.being_erased()) for site in sites)

    def keep_out(self, ids: Collection[str], mark: Mark) -> None:
        """List patients who have no rows to erase."""
        settings = self.open_site.settings
        name = ANYWHERE if settings.shared_ids else settings.store_name(self.origin)
        keys = erasure_keys(settings, ids, self.origin)
        self.open_site.stores.open_site(name).set_erased(keys, True, mark)

    def strike_off(self, ids: Collection[str], mark: Mark, *, loosely: bool) -> None:
        """Take those ids off the lists, under every key that keeps them out."""
        own = erasure_keys(self.open_site.settings, ids, self.origin)
        keys = np.concatenate([own, self._spelled(ids, loosely)[1]])
        for store in self.stores:
            store.set_erased(keys, False, mark)

    def _spelled(self, ids: Iterable[str], loosely: bool) -> tuple[np.ndarray, Keys]:
        """The key of each spelling to try, with the id that it stands for.

        The first release kept only the hash of an id as it was written, so likely spellings are tried too.
        """
        owners: list[str] = []
        spellings: list[str] = []
        for id_ in ids:
            forms = {id_, *as_floats(id_)}
            if loosely:
                forms |= {LOOSE + loose_id(id_), *likely_spellings(id_)}
            owners += [id_] * len(forms)
            spellings += forms
        return np.array(owners, object), self.open_site.settings.keys(spellings, self.origin)


class Screening:
    """What the ids of one site's export stand for.

    Args:
        export: its rows.
        lists: those of the export's site.
        answers: the user's.
        wanted: the ids that `readmit` names.

    Attributes:
        readmitted, skipped: the ids of the erased patients who are back, and of those who stay out.
        renamed: the stored spelling, for ids that stand for a stored patient.
        findings: the doubts.
    """

    def __init__(
        self, export: Cohort, lists: ErasedIds, answers: Answers, wanted: Iterable[str]
    ) -> None:
        self._export = export
        self._lists = lists
        self._answers = answers
        self._incoming = set(export.ids)
        self._erased = lists.among(self._incoming)
        self._loosely_erased = set[str]()
        self._moved = set[str]()
        self.renamed: dict[str, str] = {}
        self.findings: list[Finding] = []
        if not lists.open_site.settings.simulated:  # a simulation's ids are never retyped
            self._match_loosely()

        erased = self._erased | self._loosely_erased
        self.readmitted = erased if answers.readmit is True else erased.intersection(wanted)
        self.skipped = (erased - self.readmitted) | self._moved
        if self.readmitted and lists.any_pending(self.readmitted, answers.respelled != "different"):
            raise InputError("The erasure of one of these patients is pending; complete it first.")
        kept_out = self._loosely_erased - self.readmitted
        if kept_out:
            self.findings.append(
                settled(
                    f"Ids taken for erased patients', from which they differ {CAUSE}: "
                    f"{len(kept_out):,}. Their rows are skipped, unless `respelled` is `different`."
                )
            )

    def record(self, mark: Mark) -> None:
        """Change the lists. One who returns as they were spelled clears the way for no lookalike."""
        if self.readmitted:
            self._lists.strike_off(self.readmitted & self._erased, mark, loosely=False)
            self._lists.strike_off(self.readmitted - self._erased, mark, loosely=True)
        self._lists.keep_out(self._moved, mark._replace(ticket=""))

    def _stop(self, text: str, *answers: Answer) -> None:
        self.findings.append(stop(text, *answers))

    def _match_loosely(self) -> None:
        open_site = self._lists.open_site
        origin = self._lists.origin
        parts = [site.rows_from(origin) for site in open_site.holding(origin)]
        stored = {id_ for rows in parts for id_ in rows.ids}
        by_clean_id = {clean_id(id_): id_ for id_ in stored}
        unmatched = self._incoming - stored
        self.renamed = {
            id_: by_clean_id[clean_id(id_)] for id_ in unmatched if clean_id(id_) in by_clean_id
        }
        strangers = unmatched.difference(self.renamed, self._erased)
        if self._answers.respelled != "different":
            self._check_twins_of_erased(stored, parts)
            self._loosely_erased = self._lists.among(strangers, loosely=True)
            strangers -= self._loosely_erased
            self._rename_lookalikes(strangers, stored)
            strangers -= self.renamed.keys()
            # A saved answer was about other ids, so it does not vouch for these.
            if _ids_as_is(open_site.settings.schema) or not _ids_as_is(self._export.schema):
                self.findings += lookalike_stops(strangers, DIFFERENT)
            if self._loosely_erased and self.findings:  # their answer would let that patient in too
                self._stop(
                    f"Id {shown(min(self._loosely_erased))} is taken for an erased patient's, and would "
                    "be stored if the ids were called different; first take its rows out of the export."
                )
        if len(strangers) >= _ENOUGH_TO_TELL and stored and not self._answers.new_patients:
            self._check_changed_ids(strangers, stored, parts)
        if self._answers.erased_elsewhere != "store" and not open_site.settings.shared_ids:
            self._check_other_sites(strangers)

    def _rename_lookalikes(self, strangers: set[str], stored: set[str]) -> None:
        by_form = defaultdict(list)
        for id_ in sorted(stored) if strangers else ():
            by_form[loose_id(id_)].append(id_)
        alike = {id_: by_form[loose_id(id_)] for id_ in sorted(strangers) if by_form[loose_id(id_)]}
        if not alike:
            return
        self.renamed |= {id_: matches[0] for id_, matches in alike.items()}
        id_ = max(alike, key=lambda id_: len(alike[id_]))
        first, *others = map(shown, alike[id_])
        if others:
            self._stop(
                f"Id {shown(id_)} could be stored patient {first} or {others[0]}; export ids as text.",
                DIFFERENT,
            )
        elif self._answers.respelled == "stop":
            text = f"Id {shown(id_)} differs from stored patient {first} {CAUSE}"
            self._stop(f"{text} (such ids: {len(alike):,}).", SAME, DIFFERENT)

    def _check_twins_of_erased(self, stored: set[str], parts: list[Rows]) -> None:
        """With 007 erased and 7 stored, an export that lost its zeros would bring 007's rows in as 7's."""
        explained = set(map(loose_id, self._erased))
        known = (id_ for id_ in self._incoming & stored if loose_id(id_) not in explained)
        for id_ in sorted(self._lists.among(known, loosely=True)):
            if _contents([self._export], {id_}) - _contents(parts, {id_}):
                self._stop(
                    f"Stored patient {shown(id_)} has new rows, and differs from an erased patient "
                    f"{CAUSE}; export the ids as text.",
                    DIFFERENT._replace(meaning="if the rows are theirs"),
                )
                return

    def _check_changed_ids(self, strangers: set[str], stored: set[str], parts: list[Rows]) -> None:
        """Under new ids everyone would be stored twice, and the erased would be back."""
        absent = stored.difference(self._incoming, self.renamed.values())
        old = _contents(parts, absent)
        new = _contents([self._export], strangers)
        matches = sum(new[row] for row in old.keys() & new.keys())
        # As many would match by chance as the absent patients have rows in common.
        chance = sum(count for count in old.values() if count > 1) / max(old.total(), 1)
        expected = chance * new.total()
        count = len(self._incoming)
        if matches > max(expected + 4 * expected**0.5 + 5, min(old.total(), new.total()) / 2):
            cause = (
                f"{matches:,} of their rows equal those of stored patients whom this export lacks"
            )
        elif (
            count >= len(stored) / 2
            and count - len(strangers) < _FEW * count
            and _shapes(strangers).isdisjoint(_shapes(stored))
        ):
            cause = (
                f"they are written like {shown(min(strangers))}, and not like {shown(min(stored))}"
            )
        else:
            return
        self._stop(
            f"{len(strangers):,} ids are new at {self._lists.origin or 'every site'}, but {cause}. If "
            "the ids have changed, export them as before: erased patients would not be recognised.",
            Answer("if they are all new", "new_patients"),
        )

    def _check_other_sites(self, strangers: set[str]) -> None:
        """Ids are a site's own, but a patient may move, and a site that left may return under a new name."""
        open_site = self._lists.open_site
        origin = self._lists.origin
        others = {*open_site.settings.shards, *open_site.stores.erased_names()} - {origin, ANYWHERE}
        for other in sorted(others) if strangers else ():
            found = ErasedIds(open_site, other).among(strangers, loosely=True)
            self._moved |= found
            if found and self._answers.erased_elsewhere == "stop":
                self._stop(
                    f"Ids that are new at {origin} were erased at {other} (such ids: "
                    f"{len(found):,}). If that is one site, name it {other}.",
                    Answer("if they are the same people", "erased_elsewhere", "skip"),
                    Answer("if each site numbers its own", "erased_elsewhere", "store"),
                )


def id_spaces(cohort: Cohort, settings: Settings) -> dict[str, Ints]:
    """The positions of the rows among which an id is one patient: each site's, or all."""
    if settings.shared_ids:
        return {ANYWHERE: np.arange(len(cohort))}
    return cohort.positions_by_site()


def set_up_stops(cohort: Cohort, settings: Settings, respelled: Respelled) -> list[Finding]:
    """The stops for patients who may be there under two spellings."""
    if settings.simulated or respelled == "different" or _ids_as_is(cohort.schema):
        return []
    spaces = id_spaces(cohort, settings).values()
    return [finding for at in spaces for finding in lookalike_stops(cohort.ids[at], DIFFERENT)]


def _ids_as_is(schema: Schema) -> bool:
    """Whether the user has said that the ids are meant as written."""
    return bool(folded([schema.id_column]) & folded(schema.as_is))


def require_choice(name: str, value: str, choices: Sequence[str]) -> None:
    """Refuse an argument that is none of its choices."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, got {value!r}.")


def _contents(parts: Iterable[Rows | Cohort], ids: set[str]) -> Counter[bytes]:
    """How often each row occurs among those patients', whoever it belongs to and whatever its follow-up."""
    found = Counter[bytes]()
    for rows in parts:
        theirs = [id_ in ids for id_ in rows.ids]
        values = np.column_stack([rows.features[theirs], rows.labels[theirs]])
        found.update(row.tobytes() for row in np.nan_to_num(values + 0.0, nan=np.inf))
    return found


def _shapes(ids: Iterable[str]) -> set[frozenset[str]]:
    """Which kinds of character each id is made of."""
    return {frozenset(re.sub(r"\d", "0", re.sub(r"[^\W\d]", "a", id_))) for id_ in ids}
