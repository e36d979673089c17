"""A new export, whose rows may be for known sites and for new ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.files import stem
from pateraser_fl.data.spelling import fold
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.federation import Federation
from pateraser_fl.methods import require


@dataclass(frozen=True)
class Intake:
    """How many rows were stored, how many were left out as erased patients', and which sites are new."""

    added: int
    skipped: int
    joined: tuple[str, ...]


def site_of_files(federation: Federation, paths: Sequence[Path], *, joining: bool) -> str | None:
    """The site of all the files' rows; None where a column or each file's name gives it."""
    if federation.settings.schema.site_column is not None:
        return None
    if not joining and len(sites := federation.sites) == 1:
        return sites[0]
    return stem(paths[0]) if len(paths) == 1 else None


def take_in(federation: Federation, cohort: Cohort, *, join: bool, append: bool, readmit: bool) -> Intake:
    """Store the rows; `run_pending` then trains. Sites are matched whatever their case.

    An unknown site is refused unless it may `join`: a misspelt name would bring its erased patients back.
    """
    present = federation.sites
    spelling = {fold(name): name for name in present} | {name: name for name in present}
    sites, known = cohort.sites.copy(), np.zeros(len(cohort), bool)
    for name, at in cohort.positions_by_site().items():
        if (own := spelling.get(name) or spelling.get(fold(name))) is not None:
            sites[at], known[at] = own, True
        elif not join:
            raise InputError(
                f"There is no site {name!r} (name the rows' site with --site-name, or let it join with "
                f"--new-site); {suggest(name, present)}"
            )
    if known.any():
        require(federation.settings.method, "add")
        if federation.settings.schema.id_column is None:
            raise InputError(
                "This federation knows its patients by row number, so new rows would be mistaken for them; "
                "set it up again with --id."
            )
    cohort, additions = replace(cohort, sites=sites), []
    if not known.all():
        additions.append(federation.add_site(cohort.take(~known), readmit=readmit))
    if known.any():
        additions.append(federation.add_rows(cohort.take(known), replace_known=not append, readmit=readmit))
    added, skipped = sum(one.added for one in additions), sum(one.skipped for one in additions)
    return Intake(added, skipped, tuple(sorted(set(sites[~known]))))
