"""Which site each row is from, and that site's names, codes and units turned into the schema's."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pateraser_fl.arrays import Bools, Texts
from pateraser_fl.data.field import group_spellings
from pateraser_fl.data.numbers import number_of
from pateraser_fl.data.schema import SiteRules
from pateraser_fl.data.spelling import fold, plain, value_key
from pateraser_fl.data.table import Cells, Table, text_array


def site_texts(cells: Cells) -> Texts:
    """(n,) site names; "Bern" and "BERN" are one site."""
    texts = text_array(map(plain, cells.texts))
    counts = np.bincount(cells.codes, minlength=len(texts))
    groups, names = group_spellings(texts, counts, np.ones(len(texts), dtype=bool), fold)
    return text_array(names)[groups][cells.codes]


def rows_at(sites: Texts, site: str) -> Bools:
    cells = Cells.of(sites)
    return np.array([fold(name) == fold(site) for name in cells.values], dtype=bool)[cells.codes]


def with_site_column(table: Table, column: str, rules: Mapping[str, SiteRules]) -> Table:
    """The table with its site column under the schema's name. No site is known yet, so any rule may fit."""
    for site in rules.values():
        for old, new in site.rename.items():
            if new == column and table.get(column) is None:
                table = _renamed(table, {old: new}, np.ones(len(table), dtype=bool))
    return table


def apply_site_rules(table: Table, rules: Mapping[str, SiteRules], sites: Texts) -> Table:
    for name, own in rules.items():
        if (rows := rows_at(sites, name)).any():
            table = _apply(table, own, rows)
    return table


def _apply(table: Table, rules: SiteRules, rows: Bools) -> Table:
    """The table after one site's renames, markers and recodes, in its `rows`. Units come after parsing."""
    table = _renamed(table, rules.rename, rows)
    columns = dict(table.columns)
    for name in {*rules.missing, *rules.recode}:
        if (cells := table.get(name)) is not None:
            changes = {**rules.recode.get(name, {}), **dict.fromkeys(rules.missing.get(name, ()), "")}
            new = {_key(old): value for old, value in changes.items()}
            changed = Cells(cells.codes, text_array(new.get(_key(text), text) for text in cells.texts))
            columns[fold(name)] = cells.overlaid(changed, rows)
    return replace(table, columns=columns)


def _key(text: str) -> float | str:
    return value_key(text) if np.isnan(number := number_of(text)) else number


def _renamed(table: Table, rename: Mapping[str, str], rows: Bools) -> Table:
    moved = {(old, new): cells for old, new in rename.items() if (cells := table.get(old)) is not None}
    names, columns = dict(table.names), dict(table.columns)
    blank = Cells.filled("", len(table))
    for (old, _), cells in moved.items():
        if rows.all():
            del names[fold(old)], columns[fold(old)]
        else:
            columns[fold(old)] = cells.overlaid(blank, rows)
    for (_, new), cells in moved.items():
        names[fold(new)] = new
        columns[fold(new)] = cells if rows.all() else columns.get(fold(new), blank).overlaid(cells, rows)
    return replace(table, names=names, columns=columns)
