"""A new export, whose rows may be for known sites and for new ones."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.ids import clean_id, loose_id
from pateraser_fl.data.spelling import fold, listed
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.identity import ErasedIds, Respelled, Screening
from pateraser_fl.federation.patients import Patient, PatientRef, at_sites, site_spellings
from pateraser_fl.federation.site import SiteOpener
from pateraser_fl.learning.model import CLIP
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.scaling import site_summary
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import SiteChange, Ticket
from pateraser_fl.storage.stores import ANYWHERE

FEWEST_VALUES = 10
"""Fewer values of a column say too little about its units, and too much about their patients."""
_NARROWEST = 1 / 16
"""Values that vary by less than this share of the scale's spread are lost in the mask."""


@dataclass(frozen=True)
class Addition:
    """What an export changes.

    Attributes:
        ticket: the one that `run_pending` completes; None in a dry run.
        added: the rows that are stored.
        skipped: the rows of patients who had asked to be erased.
        new: the patients who had no rows at that site, the readmitted aside.
        replaced, replaced_rows: the patients whose old rows give way to new ones, and those old rows.
        readmitted: the erased patients who are back.
        joined: the new sites.
        warnings: what may be wrong with the export.
    """

    ticket: Ticket | None
    added: int
    skipped: int
    new: int = 0
    replaced: int = 0
    replaced_rows: int = 0
    readmitted: int = 0
    joined: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class Intake:
    """What an export would change. Making one writes nothing; `Federation.take_in` explains the arguments.

    Attributes:
        rows: by store, the rows that would be added.
        changes: by store, the change that adds them, for the stores that exist.
        addition: the counts.
    """

    def __init__(
        self,
        cohort: Cohort,
        open_site: SiteOpener,
        replace_known: bool,
        readmit: bool | Sequence[PatientRef],
        respelled: Respelled,
    ) -> None:
        if respelled not in get_args(Respelled):
            raise InputError(
                f"respelled must be one of {', '.join(get_args(Respelled))}, got {respelled!r}."
            )
        settings = open_site.settings
        groups = (
            {ANYWHERE: np.arange(len(cohort))}
            if settings.shared_ids
            else cohort.positions_by_site()
        )
        named = _named_patients(readmit, cohort, open_site)
        cohort = replace(cohort, ids=cohort.ids.copy())
        skipped = np.zeros(len(cohort), bool)
        readmitted = np.zeros(len(cohort), bool)

        # Find out whom each id stands for.
        self._screenings: list[tuple[Screening, set[str]]] = []
        for origin, at in groups.items():
            ids = cohort.ids[at].tolist()
            screening = Screening(ids, ErasedIds(open_site, origin), respelled)
            wanted = _as_exported(named, origin, ids)
            back = screening.erased if readmit is True else screening.erased & wanted.keys()
            named -= {patient for id_, patient in wanted.items() if id_ in back}
            screening.keep_out_all_but(back)
            self._screenings.append((screening, back))
            cohort.ids[at] = [screening.renamed.get(id_, id_) for id_ in ids]
            skipped[at] = [id_ in screening.erased and id_ not in back for id_ in ids]
            readmitted[at] = [id_ in back for id_ in ids]
        if named:
            raise InputError(
                f"Id {min(named).id!r} is not that of an erased patient in this export; check it, or leave "
                "it out."
            )

        # Deal the rows to the stores. A site joins even if all its rows are skipped.
        names = map(settings.store_name, cohort.positions_by_site())
        self.rows = dict.fromkeys(names, Rows.empty(open_site.task.n_columns))
        self.rows |= settings.rows_by_store(cohort.take(~skipped))
        self.changes: dict[str, SiteChange] = {}
        returning = settings.row_keys(cohort.take(readmitted))
        counts = Counter[str]()
        for name, rows in self.rows.items():
            known = rows.belongs_to(returning)
            if name in open_site.stores.sites:
                site = open_site(name)
                self.changes[name], old = site.plan_addition(rows, replace_known)
                counts.update(replaced=old.n_patients, replaced_rows=len(old))
                for at in site.find(rows.keys).values():
                    known[at] = True
            counts.update(new=int(np.sum(rows.first_rows & ~known)))
        self.addition = Addition(
            ticket=None,
            added=sum(map(len, self.rows.values())),
            skipped=int(skipped.sum()),
            readmitted=len(set(returning.tolist())),
            warnings=tuple(
                warning for screening, _ in self._screenings for warning in screening.warnings
            ),
            **counts,  # type: ignore[arg-type]
        )

    def readmit(self) -> None:
        """Take the patients who come back off the lists of erased patients."""
        for screening, ids in self._screenings:
            if ids:
                screening.readmit(ids)


def at_known_sites(
    cohort: Cohort,
    present: list[str],
    former: Iterable[str],
    *,
    join: bool,
) -> Cohort:
    """The cohort with each site spelled as it is or was in the federation, whatever its case.

    An unknown site is refused unless it may `join`: a misspelt name would bring its erased patients back.
    """
    spellings = site_spellings([*former, *present])
    sites = cohort.sites.copy()
    for name, at in cohort.positions_by_site().items():
        own = spellings.get(name) or spellings.get(fold(name)) or name
        if own not in present and not join:
            raise InputError(
                f"There is no site {name!r} (name the rows' site with --site-name, or let it join with "
                f"--new-site); {suggest(name, present)}"
            )
        sites[at] = own
    return replace(cohort, sites=sites)


def require_within_scale(cohort: Cohort, settings: Settings) -> None:
    """Refuse a site whose rows the scale would blot out: a number is mostly clipped, or hardly varies."""
    if not settings.method.uses_scale:
        return
    schema = settings.schema
    scale = schema.scale
    own = site_summary(cohort.features, schema.binary)
    with np.errstate(over="ignore"):
        clipped = np.sum(np.abs(cohort.features - scale.centre) > CLIP * scale.spread, axis=0)
    narrow = (own.spread > 0) & (own.spread < _NARROWEST * scale.spread)
    far = ~schema.binary & (own.observed >= FEWEST_VALUES) & (narrow | (clipped > own.observed / 2))
    if far.any():
        first, *others = np.flatnonzero(far)
        also = (
            f" (also far: {listed([schema.feature_names[at] for at in others])})" if others else ""
        )
        raise InputError(
            f"These rows lie far outside the federation's scale: {schema.feature_names[first]} is about "
            f"{own.centre[first]:.3g} ± {own.spread[first]:.3g} here, and {scale.centre[first]:.3g} ± "
            f"{scale.spread[first]:.3g} in the scale{also}. If the units differ, convert them; if the first "
            "rows were made up or untypical, set the federation up again with --range; if these patients "
            "really differ that much, give --outside-scale."
        )


def _named_patients(
    readmit: bool | Sequence[PatientRef], cohort: Cohort, open_site: SiteOpener
) -> set[Patient]:
    """The patients whom `readmit` names. A bare id means the one site at which the export has it."""
    if isinstance(readmit, bool):
        return set()
    settings = open_site.settings
    named = set()
    for reference in [readmit] if isinstance(readmit, str | Patient) else readmit:
        having = (
            sorted(set(cohort.sites[cohort.ids == clean_id(reference)]))
            if isinstance(reference, str)
            else []
        )
        if len(having) == 1:
            reference = Patient(having[0], str(reference))
        (patient,) = at_sites([reference], settings, having or sorted(cohort.positions_by_site()))
        named.add(patient._replace(site=ANYWHERE) if settings.shared_ids else patient)
    return named


def _as_exported(
    named: set[Patient],
    origin: str,
    ids: list[str],
) -> dict[str, Patient]:
    """How the export spells each patient named at that site: as named if it can, or else loosely."""
    here = {patient.id: patient for patient in named if patient.site == origin}
    found = {id_: here.pop(id_) for id_ in here.keys() & ids}
    loose = {loose_id(id_): patient for id_, patient in here.items()}
    if loose:
        found |= {id_: loose[loose_id(id_)] for id_ in ids if loose_id(id_) in loose}
    return found
