"""All of a table's columns: choosing the features, and encoding them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pateraser_fl.arrays import Floats, Ints, Texts
from pateraser_fl.data.cautions import column_warnings, leaks_label
from pateraser_fl.data.encoding import column_values, empty_features, write_features
from pateraser_fl.data.field import Field, Source, split_marker
from pateraser_fl.data.inference import infer_column
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.schema import MAX_FEATURES, Column, Schema
from pateraser_fl.data.spelling import fold, listed, shown
from pateraser_fl.data.table import Cells, Table
from pateraser_fl.errors import InputError, suggest


@dataclass(frozen=True, eq=False)
class Choice:
    """The inferred features, each other column's reason to be left out, and the features' parsed cells."""

    columns: list[Column] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    fields: dict[str, Field] = field(default_factory=dict)


def column_names(tables: Sequence[Table]) -> dict[str, str]:
    """Folded name -> its first spelling, for the columns of all the tables."""
    names: dict[str, str] = {}
    for table in tables:
        names |= {key: name for key, name in table.names.items() if key not in names}
    return names


def other_columns(tables: Sequence[Table], schema: Schema) -> dict[str, str]:
    """`column_names` without those that the schema uses."""
    roles = (schema.label, schema.id_column, schema.site_column, *(c.name for c in schema.columns))
    used = {fold(name) for name in roles if name is not None}
    return {key: name for key, name in column_names(tables).items() if key not in used}


def check_named(tables: Sequence[Table], options: ReadOptions) -> None:
    """Refuse an option that names a column which no table has."""
    names = column_names(tables)
    for entry in options.missing:
        name, colon, value = entry.partition(":")
        if colon and fold(name) in names:
            raise InputError(f"A marker for one column takes an equals sign; write --missing {name}={value}.")
    marked = [name for name, _ in map(split_marker, options.missing) if name is not None]
    for flag, given in (
        ("--features", options.features),
        ("--drop", options.drop),
        ("--categories", options.categories),
        ("--missing", marked),
    ):
        for name in given:
            if fold(name) not in names:
                raise InputError(
                    f"There is no column {shown(name)} for {flag}; {suggest(name, names.values())}"
                )


def choose_columns(
    source: Source, schema: Schema, options: ReadOptions, patients: Ints, kept: Sequence[str] = ()
) -> Choice:
    """`kept` columns stay even if they look like ids or dates, as those of `options.features` do."""
    asked, dropped, worded = (set(map(fold, o)) for o in (options.features, options.drop, options.categories))
    wanted = asked | set(map(fold, kept))
    unnamed = {key for table in source.tables for key in table.unnamed}
    choice, width = Choice(), 0
    for key, name in other_columns(source.tables, schema).items():
        found: Column | str
        if key in dropped or (asked and key not in asked):
            found = "named in --drop" if key in dropped else "not in --features"
        elif key in unnamed and key not in asked:
            found = "no name in the header (row names?)"
        else:
            cells = Field(source, name)
            found = infer_column(cells, patients, key in wanted, key in worded)
            if isinstance(found, Column):
                choice.fields[name] = cells
            elif key in asked | worded:
                source.warnings.append(f"Column {shown(name)} was asked for but is left out: {found}.")
        if isinstance(found, str):
            choice.left_out[name] = found
            continue
        choice.columns.append(found)
        if (width := width + len(found.feature_names)) > MAX_FEATURES:
            raise InputError(
                f"The table has more than {MAX_FEATURES:,} encoded columns, which is the limit; "
                "choose fewer with --features or --drop."
            )
    if not choice.columns:
        reasons = "; ".join(f"{shown(name)}: {why}" for name, why in list(choice.left_out.items())[:4])
        raise InputError(
            f"No column can serve as a feature ({reasons or 'there is no other column'}); "
            "give a table with numbers or categories beside the label."
        )
    return choice


def encode(
    source: Source, schema: Schema, ruled: Texts, labels: Ints | None, fields: dict[str, Field] | None = None
) -> Floats:
    """(n, d) features. `fields` are given at set-up. With `labels`, odd columns are warned of."""
    source.warnings += _absent(source.tables, schema)
    features = empty_features(len(source), schema)
    sites, at, leaks = Cells.of(ruled), 0, []
    for column in schema.columns:
        cells = Field(source, column.name) if fields is None else fields.pop(column.name)
        values = column_values(cells, column, schema, ruled, saved=fields is None)
        write_features(features[:, at : (at := at + len(column.feature_names))], column, values)
        if labels is None:
            continue
        if leaks_label(values, labels, column.kind == "category"):
            leaks.append(column.name)
        source.warnings += column_warnings(column, values, sites)
    if leaks:
        source.warnings.append(
            f"{'Each of the columns' if len(leaks) > 1 else 'Column'} {listed(leaks, 12)} nearly gives the "
            "label away; if it was recorded with or after the outcome, leave it out with --drop."
        )
    return features


def _absent(tables: Sequence[Table], schema: Schema) -> Iterator[str]:
    for table in tables:
        absent = [column.name for column in schema.columns if fold(column.name) not in table.columns]
        if len(absent) == len(schema.columns):
            raise InputError(
                f"{table.source} has none of the columns {listed(absent)}; "
                "check its header, or rename its columns in the schema."
            )
        if absent:
            yield (
                f"{table.source} has no column {listed(absent, 12)}, which counts as missing there; "
                "if it has another name, add a rename table to the schema."
            )
