"""A new export, whose rows may be for known sites and for new ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np

from pateraser_fl.arrays import Bools
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.ids import loose_id
from pateraser_fl.data.infer.checks import outlier_findings
from pateraser_fl.data.parsed import unanswered
from pateraser_fl.data.spelling import fold
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation import privacy
from pateraser_fl.federation.identity import Answers, ErasedIds, Screening, id_spaces
from pateraser_fl.federation.patients import Patient, PatientRef, searches, site_spellings
from pateraser_fl.federation.site import SiteOpener
from pateraser_fl.federation.site_checks.checks import (
    Flag,
    SiteChecks,
    check_joining,
    check_new_rows,
    named_sites,
)
from pateraser_fl.findings import Answer, Finding, raise_stops, settled, stop
from pateraser_fl.learning.model import CLIP
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.scaling import site_summary
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import CoordinatorState, Mark, SiteChange, Ticket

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

    Args:
        open_site, state: the federation's.
        present: the sites that take part.
        cohort, answers: the export, and what the user has said about it.

    Attributes:
        open_site: under the settings with the sites that join.
        changes: by site that has a store, the change that adds its rows.
        rows: by store, the rows that would be added.
        addition: the counts.
    """

    def __init__(
        self,
        open_site: SiteOpener,
        state: CoordinatorState,
        present: list[str],
        cohort: Cohort,
        answers: Answers,
    ) -> None:
        self.open_site = open_site
        self._state = state
        self._answers = answers
        self._findings: list[Finding] = []
        self._counts = Counter[str]()
        self._skipped_withdrawals = set(open_site.stores.facts["skipped"])
        self._screenings: list[Screening] = []
        settings = open_site.settings
        if not settings.simulated:
            cohort = self._at_meant_sites(cohort, present)
        joined = self._joining(set(cohort.sites), present)
        self.open_site = replace(open_site, settings=settings.with_sites(cohort))

        cohort, skipped, readmitted = self._screened(cohort)
        self._deal(cohort, skipped, readmitted)
        checks = SiteChecks()
        if not settings.simulated and self._counts["repeated"] < np.sum(~skipped):  # a row is new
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
        for screening in self._screenings:
            screening.record(mark)
        self.open_site.stores.note(skipped=sorted(self._skipped_withdrawals))

    def _stop(self, text: str, *answers: Answer) -> None:
        self._findings.append(stop(text, *answers))

    def _at_meant_sites(self, cohort: Cohort, present: list[str]) -> Cohort:
        """The rows without those of sites that have withdrawn, unless they are to join again."""
        answers = self._answers
        withdrawn = self._state.withdrawn_sites()
        spellings = site_spellings([*withdrawn, *present])
        unknown = named_sites(answers.skip_site) - named_sites(withdrawn)
        if unknown:
            name = min(unknown)
            raise InputError(f"No site {name!r} has withdrawn; {suggest(name, withdrawn)}")
        kept = np.ones(len(cohort), bool)
        for name, at in cohort.positions_by_site().items():
            if name in present or (name in withdrawn and fold(name) in named_sites(answers.rejoin)):
                continue
            kept[at] = fold(name) not in spellings
            if name in withdrawn:
                # A later withdrawal of the same site is asked about anew.
                self._skip_withdrawn(name, getattr(withdrawn[name], "id", name), len(at))
            elif fold(name) in spellings:
                self._stop(f"Site {name!r} is known as {spellings[fold(name)]!r}; spell it so.")
            elif not answers.new_site:
                text = f"There is no site {name!r}; {suggest(name, present)}"
                self._stop(text, Answer("to let it join", "new_site"))
        if len(cohort) and not kept.any():
            raise_stops(self._findings)
            raise InputError("All these rows are from sites that have withdrawn, and are skipped.")
        return cohort.take(kept)

    def _skip_withdrawn(self, site: str, withdrawal: str, rows: int) -> None:
        text = f"{withdrawal_of(site, self._state)}, and this export has {rows:,} of its rows."
        if fold(site) in named_sites(self._answers.skip_site):
            self._skipped_withdrawals.add(withdrawal)
        if withdrawal in self._skipped_withdrawals:
            self._findings.append(settled(f"{text} They are skipped."))
        else:
            skip = Answer("to leave them out, from now on", "skip_site", (site,))
            self._stop(text, skip, Answer("to enrol it again", "rejoin", (site,)))

    def _joining(self, named: set[str], present: list[str]) -> tuple[str, ...]:
        """The sites that join. Refuses what the method or a pending withdrawal rules out."""
        settings = self.open_site.settings
        joined = tuple(sorted(named.difference(present)))
        for name in joined:
            settings.require("join")
            privacy.require_first_account(settings, self._state, name)
            lost = self.open_site.stores.facts["lost_erasures"]
            if name in lost and self._answers.readmit is not True:
                self._stop(
                    f"Patients were erased at {name} under an earlier release, and nothing remembers "
                    f"who; name them all with `erase --absent {name}:ID ...`, or add that site's rows "
                    "alone and without them, with --readmit."
                )
        if len(joined) < len(named):
            settings.require("add")
        for name in self._state.leaving():
            if name in named:
                raise InputError(f"The withdrawal of {name!r} is pending; run `resume` first.")
        return joined

    def _screened(self, cohort: Cohort) -> tuple[Cohort, Bools, Bools]:
        """The rows under their patients' stored ids, and which of them are skipped and readmitted."""
        readmit = self._answers.readmit
        named = [] if isinstance(readmit, bool) else readmit
        if isinstance(named, str | Patient):
            named = [named]
        spellings = searches(named, self.open_site, thorough=True)
        sites_of = Counter[PatientRef]()
        cohort = replace(cohort, ids=cohort.ids.copy())
        skipped, readmitted = np.zeros((2, len(cohort)), bool)
        for origin, at in id_spaces(cohort, self.open_site.settings).items():
            export = cohort.take(at)
            wanted = _as_exported(spellings.get(origin, []), set(export.ids))
            screening = Screening(export, ErasedIds(self.open_site, origin), self._answers, wanted)
            sites_of.update({wanted[id_] for id_ in wanted.keys() & screening.readmitted})
            self._screenings.append(screening)
            self._findings += screening.findings
            cohort.ids[at] = [screening.renamed.get(id_, id_) for id_ in export.ids]
            skipped[at] = [id_ in screening.skipped for id_ in export.ids]
            readmitted[at] = [id_ in screening.readmitted for id_ in export.ids]
        for patient in named:
            if sites_of[patient] != 1:
                raise_stops(self._findings)
                raise InputError(
                    f"Id {str(patient)!r} is not that of an erased patient in this export, or is that of "
                    "several; check it, write SITE:ID, or leave it out."
                )
        return cohort, skipped, readmitted

    def _deal(self, cohort: Cohort, skipped: Bools, readmitted: Bools) -> None:
        """Deal the rows to the stores. A site joins even if all its rows are skipped."""
        open_site = self.open_site
        settings = open_site.settings
        answers = self._answers
        counts = self._counts
        nobody = Rows.empty(open_site.task.n_columns)
        self.rows = dict.fromkeys(map(settings.store_name, cohort.positions_by_site()), nobody)
        self.rows |= settings.rows_by_store(cohort.take(~skipped))
        self.changes: dict[str, SiteChange] = {}
        returning = settings.row_keys(cohort.take(readmitted))
        counts.update(readmitted=len(set(returning)))
        replacing = answers.replace or not (answers.append or settings.simulated)
        losing = 0
        for name, rows in self.rows.items():
            has_store = name in open_site.stores.sites
            old = open_site(name).earlier_rows(rows) if has_store else nobody
            known = old.holds(rows.keys) | rows.belongs_to(returning)
            counts.update(new=rows.take(~known).n_patients)
            if not has_store:
                continue
            if replacing:
                lacked = old.take(~old.among(rows.fingerprints()))
                losing += lacked.n_patients
                counts.update(
                    replaced=old.n_patients,
                    replaced_rows=len(old),
                    dropped=len(lacked),
                    repeated=len(old) - len(lacked),
                )
            elif not settings.simulated:
                repeated = _in_float32(rows).among(_in_float32(old).fingerprints())
                counts.update(repeated=int(repeated.sum()))
                self.rows[name] = rows.take(~repeated)
            self.changes[name] = open_site(name).plan_addition(self.rows[name], replacing)
        if losing and not answers.replace:
            readings = [
                Answer("if it holds further visits: the stored rows stay", "append"),
                Answer("if it corrects or updates them: the stored rows are lost", "replace"),
            ]
            if settings.schema.time:  # most likely, the follow-up has grown
                readings.reverse()
            self._stop(
                f"Known patients have stored rows that this export lacks (patients: {losing:,}; "
                f"rows: {counts['dropped']:,}).",
                *readings,
            )

    def _checked(self, cohort: Cohort, joined: Sequence[str]) -> SiteChecks:
        """Stop for rows that look wrong beside the stored ones. Returns the checks of known sites' rows."""
        open_site = self.open_site
        is_joining = np.isin(cohort.sites, joined)
        delivery = check_new_rows(open_site, cohort.take(~is_joining))
        flags = [*delivery.flags, *check_joining(cohort.take(is_joining), open_site.sites).flags]
        for name in joined:
            outside = scale_stops(cohort.take(cohort.sites == name), open_site.settings)
            if outside:  # one doubt, and so one answer
                flags = [flag for flag in flags if (flag.site, flag.check) != (name, "scale")]
            if not self._answers.outside_scale:
                self._findings += outside

        # A delivery that is too small for the site checks is checked as the rows of a search are.
        model = self._state.model
        for name in delivery.too_small:
            features = cohort.features[cohort.sites == name]
            if model and len(features) >= _FEWEST_CHECKED:
                far = outlier_findings(features, cohort.schema, model.centre, model.spread)
                far = unanswered(far, cohort.schema.as_is)
                flags += [Flag(name, "scale", one.text) for one in far if one.kind == "stop"]
        self._findings += SiteChecks(tuple(flags)).stops(self._answers.accept)
        return delivery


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
    causes = [
        f"{schema.feature_names[at]} is about {own.centre[at]:.3g} ± {own.spread[at]:.3g} there, and "
        f"{scale.centre[at]:.3g} ± {scale.spread[at]:.3g} in the scale"
        for at in np.flatnonzero(far)
    ]
    if not causes:
        return []
    text = (
        f"The rows of {cohort.sites[0]} lie far outside the federation's scale: {'; '.join(causes[:5])}. "
        "If the units differ, convert them; if the first rows were made up or untypical, set the "
        "federation up again with ranges."
    )
    return [stop(text, Answer("if these patients really differ that much", "outside_scale"))]


def _as_exported(named: list[tuple[str, PatientRef]], ids: set[str]) -> dict[str, PatientRef]:
    """Which of an export's ids stand for the named patients: one as it was named, or else loose matches."""
    found = {id_: patient for id_, patient in named if id_ in ids}
    exact = set(found.values())
    loose = {loose_id(id_): patient for id_, patient in named if patient not in exact}
    return found | {id_: loose[loose_id(id_)] for id_ in ids if loose and loose_id(id_) in loose}


def _in_float32(rows: Rows) -> Rows:
    """The rows with their fractions rounded, as by a format or a program that keeps only seven digits."""
    with np.errstate(over="ignore"):
        rounded = {
            name: np.where(values % 1 > 0, values.astype(np.float32), values)
            for name, values in rows.arrays.items()
            if values.dtype == float
        }
    return replace(rows, **rounded)
