"""A new export, whose rows may be for known sites and for new ones."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import numpy as np

from pateraser_fl.arrays import Bools, Ints
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.ids import clean_id, loose_id
from pateraser_fl.data.infer.checks import outlier_findings
from pateraser_fl.data.parsed import unanswered
from pateraser_fl.data.spelling import fold, listed
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation import privacy
from pateraser_fl.federation.identity import Answers, ErasedIds, Screening
from pateraser_fl.federation.patients import Patient, PatientRef, at_sites, site_spellings
from pateraser_fl.federation.site import SiteOpener
from pateraser_fl.federation.site_checks.checks import (
    Flag,
    SiteChecks,
    check_delivery,
    check_joining,
)
from pateraser_fl.findings import Answer, Finding, raise_stops, settled, stop
from pateraser_fl.learning.model import CLIP
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.scaling import site_summary
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import CoordinatorState, Mark, SiteChange, Ticket
from pateraser_fl.storage.stores import ANYWHERE

if TYPE_CHECKING:
    from pateraser_fl.federation.federation import Federation

READMITTED = "Erased patients who were readmitted"
"""How a receipt's note on that begins."""
FEWEST_VALUES = 10
"""Fewer values of a column say too little about its units, and too much about their patients."""
_NARROWEST = 1 / 16
"""Values that vary by less than this share of the scale's spread are lost in the mask."""

_FEWEST_CHECKED = 3
"""In fewer rows, a wild value is no sign of a wrong unit, and is clipped like any other."""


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
        repeated: the export's rows that were stored already, and count once.
        dropped: the stored rows that the export lacks, and that `replace` takes out.
        findings: what was settled or remarked.
        checks: how the rows compare with those that their sites held.
    """

    ticket: Ticket | None
    added: int
    skipped: int
    new: int = 0
    replaced: int = 0
    replaced_rows: int = 0
    readmitted: int = 0
    joined: tuple[str, ...] = ()
    repeated: int = 0
    dropped: int = 0
    findings: tuple[Finding, ...] = ()
    checks: SiteChecks = field(default_factory=SiteChecks)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The text of each finding."""
        return tuple(finding.text for finding in self.findings)


class Intake:
    """What an export would change. Making one writes nothing, and raises all the stops at once.

    A simulation plays bad data and repeated visits on purpose, and never stops.

    Attributes:
        settings: with the sites that join.
        rows: by store, the rows that would be added.
        changes: by store, the change that adds them, for the stores that exist.
        addition: the counts.
    """

    def __init__(self, federation: "Federation", cohort: Cohort, answers: Answers) -> None:
        self._federation = federation
        self._answers = answers
        self._findings: list[Finding] = []
        self._counts = Counter[str]()
        self._skipped_withdrawals: list[str] = []
        simulated = federation.settings.simulated
        if not simulated:
            cohort = self._at_meant_sites(cohort)
        joined = self._joining(cohort)
        self.settings = federation.settings.with_sites(cohort)
        self._open_site = replace(federation.open_site, settings=self.settings)

        cohort, skipped, readmitted = self._screened(cohort)
        self._deal(cohort, skipped, readmitted)
        checks = SiteChecks()
        if not simulated and self._counts["repeated"] < np.sum(~skipped):  # some row is new
            checks = self._checked(cohort.take(~skipped), joined)
        self.addition = Addition(
            ticket=None,
            added=sum(map(len, self.rows.values())),
            skipped=int(skipped.sum()),
            joined=joined,
            findings=raise_stops(self._findings),
            checks=checks,
            **self._counts,
        )

    def record(self, mark: Mark) -> None:
        """Store who is readmitted or kept out, and which sites are skipped from now on."""
        for screening, ids in self._screenings:
            screening.record(ids, mark)
        if self._skipped_withdrawals:
            stores = self._federation.stores
            stores.note(skipped=sorted({*stores.facts["skipped"], *self._skipped_withdrawals}))

    def _at_meant_sites(self, cohort: Cohort) -> Cohort:
        """The rows without those of sites that have withdrawn, unless they are to join again."""
        federation = self._federation
        answers = self._answers
        present = federation.sites
        state = federation.coordinator.state
        withdrawn = state.withdrawn_sites()
        spellings = site_spellings([*withdrawn, *present])
        rejoin = _sites_among(answers.rejoin, withdrawn, present)
        skip = _sites_among(answers.skip_site, withdrawn, ())
        kept = np.ones(len(cohort), bool)
        for name, at in cohort.positions_by_site().items():
            if name in present or name in rejoin:
                continue
            if name in withdrawn:
                kept[at] = False
                self._skip_withdrawn(name, len(at), name in skip)
            elif fold(name) in spellings:
                kept[at] = False
                own = spellings[fold(name)]
                self._findings.append(stop(f"Site {name!r} is known as {own!r}; spell it so."))
            elif not answers.new_site:
                text = f"There is no site {name!r}; {suggest(name, present)}"
                self._findings.append(stop(text, Answer("to let it join", "new_site")))
        if len(cohort) and not kept.any():
            raise_stops(self._findings)
            raise InputError("All these rows are from sites that have withdrawn, and are skipped.")
        return cohort.take(kept)

    def _skip_withdrawn(self, site: str, rows: int, asked: bool) -> None:
        state = self._federation.coordinator.state
        withdrawal = state.withdrawn_sites()[site]
        name = withdrawal.id if withdrawal else site  # a later withdrawal is asked about anew
        text = f"{withdrawal_of(site, state)}, and this export has {rows:,} of its rows."
        if asked or name in self._federation.stores.facts["skipped"]:
            self._skipped_withdrawals.append(name)
            self._findings.append(settled(f"{text} They are skipped."))
        else:
            skip = Answer("to leave them out, from now on", "skip_site", (site,))
            self._findings.append(stop(text, skip, Answer("to enrol it again", "rejoin", (site,))))

    def _joining(self, cohort: Cohort) -> tuple[str, ...]:
        """The sites that join. Refuses what the method or a pending withdrawal rules out."""
        federation = self._federation
        settings = federation.settings
        named = set(cohort.sites)
        joined = tuple(sorted(named.difference(federation.sites)))
        for name in joined:
            settings.require("join")
            privacy.require_first_account(settings, federation.coordinator.state, name)
            if (
                name in federation.stores.facts["lost_erasures"]
                and self._answers.readmit is not True
            ):
                self._findings.append(
                    stop(
                        f"Patients were erased at {name} under an earlier release, and nothing remembers "
                        f"who; name them all with `erase --absent {name}:ID ...`, or add that site's rows "
                        "alone and without them, with --readmit."
                    )
                )
        if len(joined) < len(named):
            settings.require("add")
        for ticket in federation.pending:
            if ticket.leaving and ticket.site in named:
                raise InputError(
                    f"The withdrawal of {ticket.site!r} is pending; run `resume` first."
                )
        return joined

    def _screened(self, cohort: Cohort) -> tuple[Cohort, Bools, Bools]:
        """The rows under their patients' stored ids, and which of them are skipped and readmitted."""
        readmit = self._answers.readmit
        named = _named_patients(readmit, cohort, self._open_site)
        cohort = replace(cohort, ids=cohort.ids.copy())
        skipped = np.zeros(len(cohort), bool)
        readmitted = np.zeros(len(cohort), bool)
        self._screenings: list[tuple[Screening, set[str]]] = []
        for origin, at in id_spaces(cohort, self.settings).items():
            ids = cohort.ids[at].tolist()
            screening = Screening(
                cohort.take(at), ErasedIds(self._open_site, origin), self._answers
            )
            wanted = _as_exported(named, origin, ids)
            back = screening.erased if readmit is True else screening.erased & wanted.keys()
            named -= {patient for id_, patient in wanted.items() if id_ in back}
            screening.keep_out_all_but(back)
            self._screenings.append((screening, back))
            self._findings += screening.findings
            out = (screening.erased - back) | screening.moved
            cohort.ids[at] = [screening.renamed.get(id_, id_) for id_ in ids]
            skipped[at] = [id_ in out for id_ in ids]
            readmitted[at] = [id_ in back for id_ in ids]
        if named:
            raise_stops(self._findings)
            raise InputError(
                f"Id {min(named).id!r} is not that of an erased patient in this export; check it, or leave "
                "it out."
            )
        return cohort, skipped, readmitted

    def _deal(self, cohort: Cohort, skipped: Bools, readmitted: Bools) -> None:
        """Deal the rows to the stores. A site joins even if all its rows are skipped."""
        settings = self.settings
        answers = self._answers
        counts = self._counts
        names = map(settings.store_name, cohort.positions_by_site())
        self.rows = dict.fromkeys(names, Rows.empty(self._open_site.task.n_columns))
        self.rows |= settings.rows_by_store(cohort.take(~skipped))
        self.changes: dict[str, SiteChange] = {}
        returning = settings.row_keys(cohort.take(readmitted))
        counts.update(readmitted=len(set(returning.tolist())))
        replacing = answers.replace or not (answers.append or settings.simulated)
        losing = 0
        for name, rows in self.rows.items():
            known = rows.belongs_to(returning)
            if name in self._open_site.stores.sites:
                site = self._open_site(name)
                for at in site.find(rows.keys).values():
                    known[at] = True
                if replacing or not settings.simulated:
                    old = site.earlier_rows(rows)
                    repeated = np.isin(rows.fingerprints(), old.fingerprints())
                    counts.update(repeated=int(repeated.sum()))
                    if replacing:
                        lacked = old.take(~np.isin(old.fingerprints(), rows.fingerprints()))
                        losing += lacked.n_patients
                        counts.update(
                            replaced=old.n_patients, replaced_rows=len(old), dropped=len(lacked)
                        )
                    else:
                        self.rows[name] = rows.take(~repeated)
                self.changes[name] = site.plan_addition(self.rows[name], replacing)
            counts.update(new=int(np.sum(rows.first_rows & ~known)))
        if losing and not answers.replace:
            self._findings.append(
                stop(
                    f"Known patients have stored rows that this export lacks (patients: {losing:,}; "
                    f"rows: {counts['dropped']:,}).",
                    Answer("if it holds further visits: the stored rows stay", "append"),
                    Answer("if it corrects them: the stored rows are lost", "replace"),
                )
            )

    def _checked(self, cohort: Cohort, joined: Collection[str]) -> SiteChecks:
        """Stop for rows that look wrong beside the stored ones. Returns the checks of known sites' rows."""
        answers = self._answers
        delivery = check_delivery(self._federation, cohort)
        joining = cohort.take(np.isin(cohort.sites, list(joined)))
        flags = check_joining(joining, self._federation).flags if len(joining) else ()
        for name, at in joining.positions_by_site().items() if len(joining) else ():
            outside = scale_stops(joining.take(at), self.settings)
            if outside:  # one doubt, and so one answer
                flags = tuple(flag for flag in flags if (flag.site, flag.check) != (name, "scale"))
            if not answers.outside_scale:
                self._findings += outside
        self._findings += SiteChecks((*delivery.flags, *flags)).stops(answers.accept)
        for name in delivery.too_small:
            self._check_few(cohort.take(cohort.sites == name), name)
        return delivery

    def _check_few(self, cohort: Cohort, site: str) -> None:
        """Check a delivery that is too small for the site checks, as the rows of a search are checked."""
        model = self._federation.model
        if model is None or len(cohort) < _FEWEST_CHECKED:
            return
        far = outlier_findings(cohort.features, cohort.schema, model.centre, model.spread)
        flags = [
            Flag(site, "scale", finding.text)
            for finding in unanswered(far, cohort.schema.as_is)
            if finding.kind == "stop"
        ]
        self._findings += SiteChecks(tuple(flags)).stops(self._answers.accept)


def id_spaces(cohort: Cohort, settings: Settings) -> dict[str, Ints]:
    """The positions of the rows among which an id is one patient: each site's, or all."""
    if settings.shared_ids:
        return {ANYWHERE: np.arange(len(cohort))}
    return cohort.positions_by_site()


def withdrawal_of(site: str, state: CoordinatorState) -> str:
    """That a former site has withdrawn, and when, if the ledger says."""
    ticket = state.withdrawn_sites()[site]
    if ticket is None:
        return f"Site {site!r} has withdrawn"
    day = datetime.fromtimestamp(ticket.filed, UTC).date()
    return f"Site {site!r} withdrew on {day} (ticket {ticket.id})"


def at_known_sites(cohort: Cohort, known: Sequence[str]) -> Cohort:
    """The cohort with each site spelled as it is or was in the federation, whatever its case."""
    spellings = site_spellings(known)
    sites = cohort.sites.copy()
    for name, at in cohort.positions_by_site().items():
        sites[at] = spellings.get(name) or spellings.get(fold(name)) or name
    return replace(cohort, sites=sites)


def require_within_scale(cohort: Cohort, settings: Settings) -> None:
    """Raise the `scale_stops`."""
    raise_stops(scale_stops(cohort, settings))


def scale_stops(cohort: Cohort, settings: Settings) -> list[Finding]:
    """A stop for a site whose rows the scale would blot out: a number is mostly clipped, or hardly varies."""
    if not settings.method.uses_scale:
        return []
    schema = settings.schema
    scale = schema.scale
    own = site_summary(cohort.features, schema.binary)
    with np.errstate(over="ignore"):
        clipped = np.sum(np.abs(cohort.features - scale.centre) > CLIP * scale.spread, axis=0)
    narrow = (own.spread > 0) & (own.spread < _NARROWEST * scale.spread)
    far = ~schema.binary & (own.observed >= FEWEST_VALUES) & (narrow | (clipped > own.observed / 2))
    if not far.any():
        return []
    first, *others = np.flatnonzero(far)
    also = f" (also far: {listed([schema.feature_names[at] for at in others])})" if others else ""
    text = (
        f"The rows of {cohort.sites[0]} lie far outside the federation's scale: "
        f"{schema.feature_names[first]} is about {own.centre[first]:.3g} ± {own.spread[first]:.3g} "
        f"there, and {scale.centre[first]:.3g} ± {scale.spread[first]:.3g} in the scale{also}. If the "
        "units differ, convert them; if the first rows were made up or untypical, set the federation up "
        "again with ranges."
    )
    return [stop(text, Answer("if these patients really differ that much", "outside_scale"))]


def _sites_among(
    names: Collection[str], withdrawn: Iterable[str], others: Iterable[str]
) -> set[str]:
    """Those names as the federation spells them. Each must have withdrawn, or be one of the `others`."""
    spellings = site_spellings([*others, *withdrawn])
    found = set()
    for name in [names] if isinstance(names, str) else names:
        if fold(name) not in spellings:
            raise InputError(f"No site {name!r} has withdrawn; {suggest(name, withdrawn)}")
        found.add(spellings.get(name) or spellings[fold(name)])
    return found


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
