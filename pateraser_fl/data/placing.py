"""Which site and which patient each row belongs to."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Ints, Texts, repeated
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.site_rules import apply_site_rules, rows_at, site_texts, with_site_column
from pateraser_fl.data.spelling import fold, listed, shown
from pateraser_fl.data.table import Cells, Table, text_array
from pateraser_fl.errors import InputError

UNKNOWN_SITE = "unknown"


class Placed(NamedTuple):
    """A table in the schema's names and codes.

    Attributes:
        sites: (n,) each row's site.
        ruled: (n,) the name by which the schema's rules know that site.
    """

    table: Table
    sites: Texts
    ruled: Texts


def place(table: Table, site: str, schema: Schema, alias: str | None = None) -> Placed:
    """Rows are at `site` unless there is a site column. A lone file's rules may name its `alias`."""
    cells = None
    if schema.site_column is not None:
        table = with_site_column(table, schema.site_column, schema.sites)
        cells = table.get(schema.site_column)
    if cells is None:
        sites = ruled = repeated(site, len(table))
        if alias is not None and fold(site) not in map(fold, schema.sites):
            ruled = repeated(alias, len(table))
    else:
        sites = ruled = site_texts(cells)
        if (blank := sites == "").any():
            sites[blank] = UNKNOWN_SITE
            table.notes.append(
                f"{np.count_nonzero(blank):,} of {len(table):,} rows name no site and form the site "
                f"{UNKNOWN_SITE!r} (first: {table.where(int(np.argmax(blank)))})."
            )
    return Placed(apply_site_rules(table, schema.sites, ruled), sites, ruled)


def check_site_name(placed: Sequence[Placed], name: str) -> None:
    """Refuse a site column that contradicts the one site that the user named."""
    for table, sites, _ in placed:
        if not (same := rows_at(sites, name)).all():
            row = int(np.argmin(same))
            raise InputError(
                f"{table.where(row)} is from site {shown(sites[row])}, not {shown(name)}; "
                "give only that site's rows, or name no site."
            )


def idle_rules(schema: Schema, ruled: Texts) -> list[str]:
    """A warning if a site's rules found no rows while another site found no rules: a misspelt name?"""
    if not schema.sites:
        return []
    present = sorted(Cells.of(ruled).values)
    idle = [name for name in schema.sites if fold(name) not in set(map(fold, present))]
    bare = [name for name in present if fold(name) not in set(map(fold, schema.sites))]
    # A lone site may well be one that needs no rules.
    if not (idle and bare and (len(present) > 1 or get_close_matches(fold(bare[0]), list(map(fold, idle))))):
        return []
    return [
        f"The schema's rules for {listed(idle, 3)} apply to no row here, and {listed(bare, 3)} "
        "is read without any; if they are one site, correct the name under [schema.sites]."
    ]


def row_numbers(count: int) -> Texts:
    return text_array(map(str, range(1, count + 1)))


def patient_numbers(ids: Texts, sites: Texts, shared: bool) -> Ints:
    """(n,) a number below n for each row's patient."""
    numbers = Cells.of(ids).codes.astype(np.int64)
    if not shared:
        numbers = Cells.of(Cells.of(sites).codes * np.int64(len(ids)) + numbers).codes.astype(np.int64)
    return numbers


def ids_at_several_sites(ids: Texts, sites: Texts) -> list[str]:
    """A warning if ids recur between sites, for they then count as different patients."""
    first = np.unique(patient_numbers(ids, sites, shared=False), return_index=True)[1]
    count = np.count_nonzero(np.bincount(Cells.of(ids[first]).codes) > 1)
    if not count:
        return []
    return [
        f"Ids that occur at more than one site ({count:,}) count as a different patient at each; "
        "give --shared-ids if they are the same people."
    ]
