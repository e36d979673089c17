"""Each row's site and patient, and a site's own names and codes turned into the schema's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints, Texts, repeated
from pateraser_fl.data.frames import pd
from pateraser_fl.data.numbers import number_of
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.parsed import TableSet, commonest_spellings, if_meant
from pateraser_fl.data.schema import Schema, SiteRules
from pateraser_fl.data.spelling import fold, folded, listed, plain, value_key
from pateraser_fl.data.table import Cells, RawTable, text_array
from pateraser_fl.findings import Answer, Finding, remark, settled, stop

UNKNOWN_SITE = "unknown"


def assign_sites(
    tables: Mapping[RawTable, str], schema: Schema, options: ReadOptions, alias: str | None = None
) -> tuple[TableSet, Texts]:
    """The tables under their sites' rules, and (n,) each row's site.

    Args:
        tables: each with the site of its rows, which `options.site_name` and a site column overrule.
        alias: a lone file's stem, by which the rules may know it.
    """
    renamed = [_with_site_column(table, schema) for table in tables]
    names = [options.site_name or name for name in tables.values()]
    parts = [
        table.cells(schema.site_column, name).rows
        for table, name in zip(renamed, names, strict=True)
    ]
    sites = rule_sites = site_texts(np.concatenate(parts))
    blank = sites == ""
    sites[blank] = UNKNOWN_SITE
    if alias and not (renamed[0].get(schema.site_column) or fold(names[0]) in folded(schema.sites)):
        rule_sites = repeated(alias, len(sites))
    table_set = under_rules(renamed, rule_sites, schema, options)
    if blank.any():
        text = (
            f"{blank.sum():,} of {len(blank):,} rows name no site and form the site {UNKNOWN_SITE!r} "
            f"(first: {table_set.where(blank)})."
        )
        table_set.findings.append(settled(text))
    return table_set, sites


def under_rules(
    tables: Sequence[RawTable], sites: Texts, schema: Schema, options: ReadOptions
) -> TableSet:
    """The tables after the renames, markers and recodes of their rows' (n,) sites. Units follow parsing."""
    ruled = []
    for table, own in zip(tables, np.split(sites, np.cumsum(list(map(len, tables)))), strict=False):
        for site, rules in schema.sites.items():
            rows = rows_at(own, site)
            if rows.any():
                table = _recoded(_renamed(table, rules.rename, rows), rules, rows)
        ruled.append(table)
    findings = [finding for table in tables for finding in table.findings]
    if schema.sites:
        findings += _unused_rule_findings(schema, sorted(set(sites)))
    return TableSet(ruled, sites, schema.missing, options.decimal or schema.file.decimal, findings)


def convert_units(values: Floats, name: str, schema: Schema, sites: Texts) -> None:
    """Turn a column's (n,) numbers, in place, from each site's unit into the schema's."""
    for site, rules in schema.sites.items():
        for column, unit in rules.units.items():
            if fold(column) == fold(name):
                rows = rows_at(sites, site)
                values[rows] = values[rows] * unit.get("times", 1) + unit.get("plus", 0)


def _unused_rule_findings(schema: Schema, present: Sequence[str]) -> list[Finding]:
    """A doubt if a site's rules found no rows while another site found no rules: a misspelt name?"""
    idle = [name for name in schema.sites if fold(name) not in folded(present)]
    bare = [name for name in present if fold(name) not in folded(schema.sites)]
    text = (
        f"The schema's rules for {listed(idle, 3)} apply to no row here, and {listed(bare, 3)} "
        "is read without any; if they are one site, correct the name under [schema.sites]."
    )
    for name in bare:
        if get_close_matches(fold(name), folded(idle), cutoff=0.75):
            return [stop(text, if_meant(name, "if it is another site"))]
    return (
        [remark(text)] if idle and bare and len(present) > 1 else []
    )  # a lone site may need no rules


def patient_numbers(ids: Texts, sites: Texts, shared: bool) -> Ints:
    """(n,) a number below n for each row's patient. With `shared` ids, the site does not count."""
    numbers = Cells.of(ids).codes
    if not shared:
        pairs = Cells.of(sites).codes * np.int64(len(ids)) + numbers
        numbers = Cells.of(pairs).codes
    return numbers.astype(np.int64)


def shared_id_stops(ids: Texts, sites: Texts, column: str) -> list[Finding]:
    """A stop if an id recurs between the sites of one table: is it one patient or several?"""
    count = (pd.Series(sites).groupby(ids, sort=False).nunique() > 1).sum()
    if not count:
        return []
    return [
        stop(
            f"Some ids ({count:,}) occur at more than one site.",
            Answer("if an id is the same patient everywhere", "shared_ids"),
            if_meant(column, "if each site numbers its own patients"),
        )
    ]


def site_texts(written: Texts) -> Texts:
    """(n,) site names; "Bern" and "BERN" are one site."""
    cells = Cells.of(written)
    texts = text_array(map(plain, cells.values))
    spelt = commonest_spellings(texts, map(fold, texts), np.bincount(cells.codes))
    return text_array(spelt[fold(text)] for text in texts)[cells.codes]


def rows_at(sites: Texts, site: str) -> Bools:
    """(n,) which rows are at that site, however it is spelt."""
    cells = Cells.of(sites)
    matches = np.array([fold(name) == fold(site) for name in cells.values], bool)
    return matches[cells.codes]


def _with_site_column(table: RawTable, schema: Schema) -> RawTable:
    """The table with its site column under the schema's name. No site is known yet, so any rule may fit."""
    for rules in schema.sites.values():
        for old, new in rules.rename.items():
            if fold(new) in folded([schema.site_column]) and not table.get(new):
                table = _renamed(table, {old: new}, np.ones(len(table), bool))
    return table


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
    blank = table.cells(None)
    for old in moves:
        columns[old] = columns[old].overlaid(blank, rows)
        if rows.all():
            del names[old], columns[old]
    for old, new in moves.items():
        names[fold(new)] = new
        columns[fold(new)] = columns.get(fold(new), blank).overlaid(table.columns[old], rows)
    return replace(table, names=names, columns=columns)
