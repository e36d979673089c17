"""Each row's site and patient, and a site's own names and codes turned into the schema's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints, Texts, repeated
from pateraser_fl.data.numbers import number_of
from pateraser_fl.data.parsed import group_spellings, if_meant
from pateraser_fl.data.schema import Schema, SiteRules
from pateraser_fl.data.spelling import fold, folded, listed, plain, shown, value_key
from pateraser_fl.data.table import Cells, RawTable, text_array
from pateraser_fl.errors import InputError
from pateraser_fl.findings import Answer, Finding, remark, settled, stop

UNKNOWN_SITE = "unknown"


class SitedTable(NamedTuple):
    """A table in the schema's names and codes.

    Attributes:
        sites: (n,) each row's site.
        rule_sites: (n,) the name by which the schema's rules know that site.
    """

    table: RawTable
    sites: Texts
    rule_sites: Texts


def assign_sites(
    table: RawTable, site: str, schema: Schema, alias: str | None = None
) -> SitedTable:
    """Find each row's site, and apply the schema's rules for it.

    Args:
        site: of all the rows, unless there is a site column.
        alias: a lone file's stem, by which the rules may know it.
    """
    cells = None
    if schema.site_column is not None:
        table = _with_site_column(table, schema.site_column, schema.sites)
        cells = table.get(schema.site_column)
    if cells is None:
        sites = rule_sites = repeated(site, len(table))
        if alias is not None and fold(site) not in folded(schema.sites):
            rule_sites = repeated(alias, len(table))
    else:
        sites = rule_sites = site_texts(cells)
        blank = np.flatnonzero(sites == "")
        if len(blank):
            sites[blank] = UNKNOWN_SITE
            table.findings.append(
                settled(
                    f"{len(blank):,} of {len(table):,} rows name no site and form the site "
                    f"{UNKNOWN_SITE!r} (first: {table.where(blank[0])})."
                )
            )
    return SitedTable(apply_site_rules(table, schema.sites, rule_sites), sites, rule_sites)


def check_site_name(placed: Sequence[SitedTable], name: str) -> None:
    """Refuse a site column that contradicts the one site that the user named."""
    for table, sites, _ in placed:
        elsewhere = np.flatnonzero(~rows_at(sites, name))
        if len(elsewhere):
            row = elsewhere[0]
            raise InputError(
                f"{table.where(row)} is from site {shown(sites[row])}, not {shown(name)}; "
                "give only that site's rows, or name no site."
            )


def unused_rule_findings(schema: Schema, rule_sites: Texts) -> list[Finding]:
    """A doubt if a site's rules found no rows while another site found no rules: a misspelt name?"""
    if not schema.sites:
        return []
    present = sorted(Cells.of(rule_sites).values)
    idle = [name for name in schema.sites if fold(name) not in folded(present)]
    bare = [name for name in present if fold(name) not in folded(schema.sites)]
    if not (idle and bare):
        return []
    text = (
        f"The schema's rules for {listed(idle, 3)} apply to no row here, and {listed(bare, 3)} "
        "is read without any; if they are one site, correct the name under [schema.sites]."
    )
    alike = [name for name in bare if get_close_matches(fold(name), folded(idle), cutoff=0.75)]
    if alike:
        return [stop(text, if_meant(alike[0], "if it is another site"))]
    return [remark(text)] if len(present) > 1 else []  # a lone site may well need no rules


def patient_numbers(ids: Texts, sites: Texts, shared: bool) -> Ints:
    """(n,) a number below n for each row's patient. With `shared` ids, the site does not count."""
    numbers = Cells.of(ids).codes
    if not shared:
        pairs = Cells.of(sites).codes * np.int64(len(ids)) + numbers
        numbers = Cells.of(pairs).codes
    return numbers.astype(np.int64)


def shared_id_stops(ids: Texts, sites: Texts, column: str) -> list[Finding]:
    """A stop if an id recurs between the sites of one table: is it one patient or several?"""
    _, first_rows = np.unique(patient_numbers(ids, sites, shared=False), return_index=True)
    sites_of_id = np.bincount(Cells.of(ids[first_rows]).codes)
    count = np.count_nonzero(sites_of_id > 1)
    if not count:
        return []
    return [
        stop(
            f"Some ids ({count:,}) occur at more than one site.",
            Answer("if an id is the same patient everywhere", "shared_ids"),
            if_meant(column, "if each site numbers its own patients"),
        )
    ]


def site_texts(cells: Cells) -> Texts:
    """(n,) site names; "Bern" and "BERN" are one site."""
    texts = text_array(map(plain, cells.texts))
    counts = np.bincount(cells.codes, minlength=len(texts))
    groups, names = group_spellings(texts, counts, np.ones(len(texts), dtype=bool), fold)
    return text_array(names)[groups][cells.codes]


def rows_at(sites: Texts, site: str) -> Bools:
    """(n,) which rows are at that site, however it is spelt."""
    cells = Cells.of(sites)
    matches = np.array([fold(name) == fold(site) for name in cells.values], bool)
    return matches[cells.codes]


def _with_site_column(table: RawTable, column: str, rules: Mapping[str, SiteRules]) -> RawTable:
    """The table with its site column under the schema's name. No site is known yet, so any rule may fit."""
    for site in rules.values():
        for old, new in site.rename.items():
            if new == column and table.get(column) is None:
                table = _renamed(table, {old: new}, np.ones(len(table), dtype=bool))
    return table


def apply_site_rules(table: RawTable, rules: Mapping[str, SiteRules], sites: Texts) -> RawTable:
    """The table after each site's renames, markers and recodes. Units are converted after parsing."""
    for name, own in rules.items():
        rows = rows_at(sites, name)
        if rows.any():
            table = _renamed(table, own.rename, rows)
            table = _recoded(table, own, rows)
    return table


def convert_units(values: Floats, name: str, schema: Schema, sites: Texts) -> None:
    """Turn a column's (n,) numbers, in place, from each site's unit into the schema's."""
    for site, rules in schema.sites.items():
        if name in rules.units:
            times, plus = rules.units[name]
            rows = rows_at(sites, site)
            values[rows] = values[rows] * times + plus


def _recoded(table: RawTable, rules: SiteRules, rows: Bools) -> RawTable:
    columns = dict(table.columns)
    for name in {*rules.missing, *rules.recode}:
        cells = table.get(name)
        if cells:
            changes = {_code_key(old): new for old, new in rules.recode.get(name, {}).items()}
            changes |= {_code_key(marker): "" for marker in rules.missing.get(name, ())}
            texts = text_array(changes.get(_code_key(text), text) for text in cells.texts)
            columns[fold(name)] = cells.overlaid(Cells(cells.codes, texts), rows)
    return replace(table, columns=columns)


def _code_key(text: str) -> float | str:
    number = number_of(text)
    return value_key(text) if np.isnan(number) else number


def _renamed(table: RawTable, rename: Mapping[str, str], rows: Bools) -> RawTable:
    """All old columns are emptied before any new one is filled, so that two names can swap."""
    moves = {fold(old): new for old, new in rename.items() if table.get(old)}
    names = dict(table.names)
    columns = dict(table.columns)
    blank = Cells.filled("", len(table))
    for old in moves:
        if rows.all():
            del names[old], columns[old]
        else:
            columns[old] = columns[old].overlaid(blank, rows)
    for old, new in moves.items():
        cells = table.columns[old]
        if not rows.all():
            cells = columns.get(fold(new), blank).overlaid(cells, rows)
        names[fold(new)] = new
        columns[fold(new)] = cells
    return replace(table, names=names, columns=columns)
