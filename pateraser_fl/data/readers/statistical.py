"""Files of Stata, SPSS and SAS, which pyreadstat reads."""

import io
import re
import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from pateraser_fl.data.numbers import is_number, number_of
from pateraser_fl.data.parsed import markers_of
from pateraser_fl.data.readers.layout import ExpectedNames
from pateraser_fl.data.spelling import fold, listed, plain, shown, value_key
from pateraser_fl.data.table import RawTable, frame_table
from pateraser_fl.errors import InputError

_PROGRAMS = {
    "Stata": (rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01", "read_dta"),
    "SPSS": (rb"\$FL[23]", "read_sav"),
    "SAS": (rb"\x00{12}\xc2\xea\x81\x60", "read_sas7bdat"),
    "SAS transport": (rb"HEADER RECORD\*{7}LIB", "read_xport"),
}
"""The first bytes of each program's files, and the function that reads them."""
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
    expected: ExpectedNames,
    encoding: str | None,
) -> RawTable:
    """The table, with declared missing codes as missing, and value labels in place of codes.

    Labels are used if each code has one. Where `expected` names the codes, or the labels, those are used,
    and a marker may be either. An id column keeps its codes unless the labels are ids, such as P017.
    """
    import pyreadstat

    read = getattr(pyreadstat, _PROGRAMS[program][1])
    try:
        if program == "SAS transport" and len(content) % _TRANSPORT_RECORD:
            raise ValueError("the last record is incomplete")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about repeated names, which it numbers
            frame, about = read(io.BytesIO(content), encoding=encoding)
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
    found = []
    for name in frame.columns:
        if about.readstat_variable_types[name] == "float" and frame[name].dtype.kind == "f":
            # Stata keeps 74.1 in four bytes, which would widen to 74.0999984741211.
            frame[name] = frame[name].astype(np.float32).astype(str).astype(np.float64)
        labels = about.variable_value_labels.get(name)
        if not labels:
            continue
        # A code that --missing names keeps its number, so that the marker finds it.
        markers = markers_of(name, expected.missing)
        marked = {*markers, *map(number_of, markers)}
        values = set(frame[name].dropna()) - {""} - marked
        labels = _told_apart({code: label for code, label in labels.items() if code not in marked})
        labelled = values & labels.keys()
        if _use_labels(labels, values, fold(name), expected):
            frame[name] = frame[name].map({code: code for code in values | marked} | labels)
        elif labelled and labelled != values:
            some = listed([f"{plain(str(code))}={labels[code]}" for code in sorted(labelled)], 4)
            found.append(
                f"{source}: only some values of column {shown(name)} have a label ({some}), so "
                "no label is used; if one means no value, give --missing."
            )
    return replace(frame_table(frame, source), form=program, warnings=found)


def _told_apart(labels: dict[Any, str]) -> dict[Any, str]:
    """Codes with the same label stay different values: "other (8)" and "other (9)"."""
    uses = Counter(map(value_key, labels.values()))
    return {
        code: f"{label} ({plain(str(code))})" if uses[value_key(label)] > 1 else label
        for code, label in labels.items()
    }


def _use_labels(
    labels: dict[Any, str], values: set[Any], key: str, expected: ExpectedNames
) -> bool:
    """Whether the labels count, and not the codes. What the options or the schema name comes first."""
    texts = labels.values()
    all_labelled = values <= labels.keys()
    if (
        key == expected.id
    ):  # Stata's `encode` turns ids into labels; any other label may be a person's name
        return all_labelled and all(re.fullmatch(r"\S*\d\S*", text) for text in texts)
    named = expected.values.get(key)
    if named and set(map(value_key, named)) & set(map(value_key, texts)):
        return True
    codes_are_named = named is not None and all(map(is_number, named))
    labels_are_words = 2 * sum(map(is_number, texts)) <= len(texts)
    return all_labelled and not (codes_are_named and labels_are_words)
