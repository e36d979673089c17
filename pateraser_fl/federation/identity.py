"""Who the ids of a new export are: stored patients, erased ones, or strangers, however they are spelled.

A loose match (see `loose_id`) decides what happens to a row. It never changes a stored patient's key.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from pateraser_fl.arrays import Bools, Keys
from pateraser_fl.data.ids import (
    as_floats,
    clean_id,
    likely_spellings,
    lookalike_warnings,
    loose_id,
)
from pateraser_fl.data.spelling import shown
from pateraser_fl.errors import InputError
from pateraser_fl.federation.site import LOOSE, SiteOpener, erasure_keys

Respelled: TypeAlias = Literal["stop", "same", "different"]
"""What an id that matches a patient's only loosely means: stop and ask, that patient, or someone else."""

_CAUSE = "only in letter case, leading zeros or how a number is written"
_ENOUGH_TO_TELL = 20
_FEW = 0.1
"""An export of enough patients to tell, and half the site's size, should match more than this share."""


@dataclass(frozen=True, eq=False)
class ErasedIds:
    """Asks every list that could know whether ids from the site `origin` are those of erased patients."""

    open_site: SiteOpener
    origin: str

    def among(
        self,
        ids: Iterable[str],
        *,
        loosely: bool = False,
    ) -> set[str]:
        """Those of the ids that are an erased patient's."""
        owners, keys = self._spelled(ids, loosely)
        return set(owners[self._listed(keys)])

    def pending(
        self,
        ids: Iterable[str],
        *,
        loosely: bool = False,
    ) -> set[str]:
        """Those whose erasure is filed, and has not reached the client."""
        sites = self.open_site.holding(self.origin)
        filed = {key for site in sites for key in site.being_erased().tolist()}
        owners, keys = self._spelled(ids, loosely)
        return {owner for owner, key in zip(owners, keys.tolist(), strict=True) if key in filed}

    def strike_off(self, ids: Collection[str], *, loosely: bool) -> None:
        """Take those ids off the lists, under every key that keeps them out."""
        own = erasure_keys(self.open_site.settings, ids, self.origin)
        keys = np.concatenate([own, self._spelled(ids, loosely)[1]])
        for store in self.open_site.erased_lists(self.origin):
            store.set_erased(keys, False)

    def _spelled(
        self,
        ids: Iterable[str],
        loosely: bool,
    ) -> tuple[np.ndarray, Keys]:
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

    def _listed(self, keys: Keys) -> Bools:
        return np.any(
            [store.erased(keys) for store in self.open_site.erased_lists(self.origin)], axis=0
        )


class Screening:
    """What the ids of one site's export stand for. Raises `InputError` where only the user can tell.

    Args:
        ids: the id of each row.
        lists: those of the export's site.
        respelled: what a loose match means.

    Attributes:
        erased, loosely_erased: the ids of erased patients: all, and those that match only loosely.
        renamed: the stored spelling, for ids that stand for a stored patient.
        warnings: what may be wrong with the export.
    """

    def __init__(self, ids: Iterable[str], lists: ErasedIds, respelled: Respelled) -> None:
        self.lists = lists
        self.respelled = respelled
        self._incoming = Counter(ids)
        self.erased = lists.among(self._incoming)
        self.loosely_erased: set[str] = set()
        self.renamed: dict[str, str] = {}
        self.warnings: list[str] = []
        if not lists.open_site.settings.simulated:  # a simulation's ids are never retyped
            self._match_loosely()

    def _match_loosely(self) -> None:
        origin = self.lists.origin
        stored = Counter[str]()
        for site in self.lists.open_site.holding(origin):
            stored.update(site.row_ids(origin))
        by_clean_id = {clean_id(id_): id_ for id_ in stored}
        unmatched = self._incoming.keys() - stored.keys()
        self.renamed = {
            id_: by_clean_id[clean_id(id_)] for id_ in unmatched if clean_id(id_) in by_clean_id
        }
        strangers = unmatched - self.renamed.keys() - self.erased
        like_erased = self.lists.among(strangers, loosely=True)
        if self.respelled != "different":
            self._check_twins(stored)
            self.loosely_erased = like_erased
            self.erased |= like_erased
            self._rename_lookalikes(strangers - like_erased, stored)
            strangers -= {*like_erased, *self.renamed}
            self.warnings += lookalike_warnings(strangers)
        elif like_erased:
            self.warnings.append(
                f"Ids stored as other people, though they differ from an erased patient's {_CAUSE}: "
                f"{len(like_erased):,}."
            )
        count = len(self._incoming)
        known = count - len(strangers)
        if stored and count >= max(_ENOUGH_TO_TELL, len(stored) / 2) and known < _FEW * count:
            self.warnings.append(
                f"Only {known:,} of the {count:,} patients in this export are known at "
                f"{origin or 'any site'}, among {len(stored):,}. If their ids have changed, all would be "
                "stored twice, erased ones too."
            )
        if strangers and not self.lists.open_site.settings.shared_ids:
            self._check_other_sites(strangers)

    def _rename_lookalikes(self, strangers: Collection[str], stored: Iterable[str]) -> None:
        by_form: dict[str, list[str]] = {}
        for id_ in stored if strangers else ():
            by_form.setdefault(loose_id(id_), []).append(id_)
        alike = [id_ for id_ in sorted(strangers) if loose_id(id_) in by_form]
        for id_ in alike:
            first, *others = by_form[loose_id(id_)]
            if others:
                raise InputError(
                    f"Id {shown(id_)} could be stored patient {shown(first)} or {shown(others[0])}; "
                    "export the ids as text, or give --respelled different if it is neither."
                )
            if self.respelled == "stop":
                raise InputError(
                    f"Id {shown(id_)} differs from stored patient {shown(first)} {_CAUSE} (such ids: "
                    f"{len(alike):,}); export the ids as before, or give --respelled same if they are the "
                    "same patients, or --respelled different if they are not."
                )
            self.renamed[id_] = first

    def _check_twins(self, stored: Counter[str]) -> None:
        """With 007 erased and 7 stored, an export that lost its zeros would bring 007's rows in as 7's."""
        explained = set(map(loose_id, self.erased))
        known = [
            id_ for id_ in self._incoming.keys() & stored.keys() if loose_id(id_) not in explained
        ]
        twins = self.lists.among(known, loosely=True)
        for id_ in sorted(twins):
            if self._incoming[id_] > stored[id_]:
                raise InputError(
                    f"Stored patient {shown(id_)} has more rows than before, and differs from an erased "
                    f"patient {_CAUSE}; export the ids as text, or give --respelled different if the rows "
                    "are all theirs."
                )
        if twins:
            self.warnings.append(
                f"Stored ids that differ from an erased patient's {_CAUSE}: {len(twins):,}. Check whose rows "
                "these are."
            )

    def _check_other_sites(self, strangers: Collection[str]) -> None:
        """Ids are a site's own, but a patient may move, and a site that left may return under a new name."""
        open_site = self.lists.open_site
        settings = open_site.settings
        origin = self.lists.origin
        present = {
            name for name in settings.shards if settings.store_name(name) in open_site.stores.sites
        }
        for other in sorted(settings.shards.keys() - {origin}):
            if other in present and not open_site(settings.store_name(other)).store.has_erased():
                continue
            returning = not present & {origin, other}
            count = len(ErasedIds(open_site, other).among(strangers, loosely=returning))
            if count and returning and self.respelled != "different":
                raise InputError(
                    f"Ids of the new site {origin} were erased at {other}, which has withdrawn (such ids: "
                    f"{count:,}); give --site-name {other} if this is that site, or else --respelled "
                    "different."
                )
            if count:
                self.warnings.append(
                    f"Ids that were erased at {other} and are new at {origin}: {count:,}. They count as "
                    "other patients; if they are the same people, erase them here too."
                )

    def keep_out_all_but(self, readmitted: set[str]) -> None:
        """Check that those erased patients can come back, and warn of the loose matches that stay out."""
        if readmitted and self.lists.pending(readmitted, loosely=self.respelled != "different"):
            raise InputError("The erasure of one of these patients is pending; complete it first.")
        kept_out = self.loosely_erased - readmitted
        if kept_out:
            self.warnings.append(
                f"Ids taken for erased patients', from which they differ {_CAUSE}: {len(kept_out):,}. "
                "Their rows are skipped; give --respelled different if they are other people."
            )

    def readmit(self, ids: set[str]) -> None:
        """Take them off the lists. One who returns as they were spelled clears the way for no lookalike."""
        self.lists.strike_off(ids - self.loosely_erased, loosely=False)
        self.lists.strike_off(ids & self.loosely_erased, loosely=True)
