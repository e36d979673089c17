"""Files of Stata, SPSS and SAS, which pyreadstat reads."""

import io
import re
import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from pateraser_fl.data.numbers import is_blank, is_number, number_of
from pateraser_fl.data.parsed import markers_of
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import fold, listed, plain, shown, value_key
from pateraser_fl.data.table import RawTable, frame_table
from pateraser_fl.errors import InputError
from pateraser_fl.findings import settled

_PROGRAMS = {
    "Stata": (rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01", "read_dta"),
    "SPSS": (rb"\$FL[23]", "read_sav"),
    "SPSS portable": (rb"(?s).{456,470}SPSSPORT", "read_por"),
    "SAS": (rb"\x00{12}\xc2\xea\x81\x60", "read_sas7bdat"),
    "SAS transport": (rb"HEADER RECORD\*{7}LIB", "read_xport"),
}
"""The first bytes of each program's files, and the function that reads them."""
_DATE_FORMAT = re.compile(
    r"%-?[td]|([A-Z]|WEEK|WORD|NL)?(DATE|TIME)|DDMM|MMDD|MMYY|MONYY|YY|YMD|HHMM|(Q|MO|WK)YR|(B|E|IS)8601"
)
"""How the three programs' formats of dates and times start."""
_MOST_NOMINAL = 24
"""SPSS itself takes a column with more values for a scale."""
_TRANSPORT_RECORD = 80
"""A transport file is made of records of this many bytes. It has no row count that would show a cut."""


def program_of(content: bytes) -> str | None:
    """The statistics program whose files start like this, if any."""
    for program, (start, _) in _PROGRAMS.items():
        if re.match(start, content):
            return program
    return None


def read_statistical(
    content: bytes,
    source: str,
    program: str,
    schema: Schema,
    encoding: str | None,
) -> RawTable:
    """The table, with declared missing codes as missing, and value labels in place of codes.

    Labels are used if each code has one. Where the schema names the codes, or the labels, those are used,
    and a marker may be either. An id column keeps its codes unless the labels are ids, such as P017.
    """
    import pyreadstat

    read = getattr(pyreadstat, _PROGRAMS[program][1])
    given = {"encoding": encoding} if encoding and program != "SPSS portable" else {}
    try:
        if program == "SAS transport" and len(content) % _TRANSPORT_RECORD:
            raise ValueError("the last record is incomplete")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about repeated names, which it numbers
            frame, about = read(io.BytesIO(content), disable_datetime_conversion=True, **given)
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        ValueError,
        OverflowError,
    ) as error:
        cause = "its text is not UTF-8" if isinstance(error, UnicodeError) else error
        raise InputError(
            f"{source} is no readable {program} file ({cause}); copy it again, or give --encoding."
        ) from None
    named = _named_values(schema)
    found = []
    declared = {}
    events = {}
    for name in frame.columns:
        key = fold(name)
        is_id = key == fold(schema.id_column or "")
        if about.readstat_variable_types[name] == "float" and frame[name].dtype.kind == "f":
            frame[name] = frame[name].astype(np.float32)
            if not is_id:  # Stata's four bytes of 74.1 would widen to 74.0999984741211
                frame[name] = frame[name].astype(str).astype(np.float64)
        if _DATE_FORMAT.match(about.original_variable_types[name] or ""):
            declared[key] = "date"
        elif about.variable_measure[name] == "nominal" and frame[name].nunique() < _MOST_NOMINAL:
            declared[key] = "category"
        labels = about.variable_value_labels.get(name)
        if not labels:
            continue
        # A code that --missing names keeps its number, so that the marker finds it.
        markers = markers_of(name, schema.missing)
        marked = {*markers, *map(number_of, markers)}
        values = set(frame[name].dropna()) - {""} - marked
        labels = _told_apart({code: label for code, label in labels.items() if code not in marked})
        if _use_labels(labels, values, is_id, named.get(key)):
            frame[name] = frame[name].map({code: code for code in values | marked} | labels)
            declared.setdefault(key, "category")
            if labels.keys() >= {0, 1}:
                events[key] = labels[1]
            continue
        # Among numbers, a code such as 9="unknown" is none. The label "none" is an amount.
        blanks = [
            code for code in labels if is_blank(labels[code]) and fold(labels[code]) != "none"
        ]
        frame[name] = frame[name].mask(frame[name].isin(blanks))
        labelled = sorted(values.intersection(labels).difference(blanks))
        if labelled and values - labels.keys():
            some = listed([f"{plain(str(code))}={labels[code]}" for code in labelled], 4)
            text = (
                f"{source}: only some values of column {shown(name)} have a label, so none is used."
            )
            found.append(settled(text, some))
    return replace(
        frame_table(frame, source), form=program, declared=declared, events=events, findings=found
    )


def _named_values(schema: Schema) -> dict[str, tuple[str, ...]]:
    """Folded name -> the classes or categories that the schema names; none for a column of numbers."""
    named = {fold(column.name): column.categories for column in schema.columns}
    if schema.positive or schema.classes:
        named[fold(schema.label)] = schema.positive + schema.negative or schema.classes
    for rules in schema.sites.values():
        for name, codes in rules.recode.items():
            named[fold(name)] = (*named.get(fold(name), ()), *codes)
    return named


def _told_apart(labels: dict[Any, str]) -> dict[Any, str]:
    """Codes with the same label stay different values: "other (8)" and "other (9)". A blank label is none."""
    labels = {code: label.strip() or plain(str(code)) for code, label in labels.items()}
    uses = Counter(map(value_key, labels.values()))
    return {
        code: f"{label} ({plain(str(code))})" if uses[value_key(label)] > 1 else label
        for code, label in labels.items()
    }


def _use_labels(
    labels: dict[Any, str], values: set[Any], is_id: bool, named: tuple[str, ...] | None
) -> bool:
    """Whether the labels count, and not the codes. What the options or the schema name comes first."""
    texts = labels.values()
    all_labelled = values <= labels.keys()
    # Stata's `encode` turns ids into labels; any other label may be a person's name.
    if is_id:
        return all_labelled and all(re.fullmatch(r"\S*\d\S*", text) for text in texts)
    if named and set(map(value_key, named)) & set(map(value_key, texts)):
        return True
    codes_are_named = named is not None and all(map(is_number, named))
    labels_are_words = 2 * sum(map(is_number, texts)) <= len(texts)
    return all_labelled and not (codes_are_named and labels_are_words)
