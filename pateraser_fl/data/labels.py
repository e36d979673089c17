"""From the label column to classes."""

import operator
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pateraser_fl.arrays import Bools, Ints
from pateraser_fl.data.numbers import DASHES, number_of
from pateraser_fl.data.parsed import ParsedColumn, TableSet, missing_flag
from pateraser_fl.data.schema import MAX_CLASSES, Schema
from pateraser_fl.data.spelling import by_name, fold, folded, listed, shown, value_key
from pateraser_fl.errors import InputError, suggest

_TWO_CLASSES = ("negative", "positive")
_MAX_GRADES = 20
"""A numeric label with more values is taken to be a measurement."""
_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}


def read_labels(table_set: TableSet, schema: Schema, as_categories: bool) -> tuple[Schema, Ints]:
    """Read the schema's label column.

    Args:
        as_categories: take numbers as the names of classes, however many there are.

    Returns:
        The schema, with classes inferred if it has none; and (n,) each row's class, -1 for no label.
    """
    at_set_up = not schema.classes
    if at_set_up:
        schema = replace(schema, not_missing=_dash_classes(table_set, schema), inferred=True)
    kept = (*schema.classes, *schema.positive, *schema.not_missing)
    label = ParsedColumn(table_set, schema.label, is_label=True, kept=kept)
    known = _labelled(label, schema.classes)
    if not known.any():
        raise InputError(
            f"Column {shown(schema.label)} holds no label in any row; choose another label."
        )
    if at_set_up:
        classes = _TWO_CLASSES if schema.positive else _infer_classes(label, known, as_categories)
        schema = replace(schema, classes=classes)
        known = _labelled(label, classes)

    if schema.positive:
        class_of_value = _are_positive(label, known, schema.positive, at_set_up).astype(np.int64)
    else:
        class_of_value = _named_classes(label, known, schema.classes)
    labels = np.where(known, class_of_value, -1)[label.codes]

    unlabelled = np.flatnonzero(labels < 0)
    if len(unlabelled):
        texts = sorted(set(label.texts[label.codes[unlabelled]]) - {""})
        advice = (
            f"; if {listed(texts, 3)} is a class, name it in --positive or in the schema's classes"
        )
        label.warn(
            f"Left out {len(unlabelled):,} of {len(labels):,} rows, which have no label "
            f"(first: {table_set.where(unlabelled[0])}){advice if texts else ''}."
        )
    return schema, labels


def _dash_classes(table_set: TableSet, schema: Schema) -> tuple[str, ...]:
    """The dashes that mean "negative": no other value does, or they are the commonest under `positive`."""
    label = ParsedColumn(table_set, schema.label, is_label=True, kept=schema.positive)
    if not label.missing.any() or label.numeric.any() or label.missing.all():
        return ()
    marked = ParsedColumn(table_set, schema.label, is_label=True, kept=tuple(DASHES)).missing
    dashes = label.missing & ~marked & np.isin(label.texts, list(DASHES))
    classes = set(map(value_key, label.texts[~label.missing]))
    if schema.positive:
        negatives = classes.difference(map(value_key, schema.positive))
        needed = not negatives or label.rows(dashes) > label.counts[~label.missing].max()
    else:
        needed = len(classes) == 1
    if not (needed and dashes.any()):
        return ()
    found = sorted(set(label.texts[dashes]))
    label.warn(
        f"The label {listed(found)} counts as a negative result in {label.rows(dashes):,} rows; "
        f"if it means no value, give {missing_flag(schema.label, found[0])}."
    )
    return tuple(found)


def _labelled(label: ParsedColumn, classes: Sequence[str]) -> Bools:
    """The values that are a label. "unknown" is none among numbers, unless the schema names it."""
    known = ~label.missing
    if label.numeric.any() and not (label.words | label.bound).any():
        for at in np.flatnonzero(label.no_number):
            known[at] = fold(label.texts[at]) in folded(classes)
    return known


def _infer_classes(label: ParsedColumn, known: Bools, as_categories: bool) -> tuple[str, ...]:
    name = shown(label.name)
    if label.numeric[known].all() and not as_categories:
        values = label.distinct
        has_fractions = (values % 1).any()
        if len(values) > (_MAX_GRADES // 2 if has_fractions else _MAX_GRADES):
            median = np.median(label.provisional[known].repeat(label.counts[known]))
            raise InputError(
                f"The label {name} looks continuous, with {len(values):,} different numbers; cut it in two "
                f"with --positive '>{median:g}' or, if the numbers name classes, add --categories {name}."
            )
    _, spellings = label.groups(known)
    if len(spellings) > MAX_CLASSES:
        raise InputError(
            f"The label {name} has {len(spellings):,} classes and the limit is {MAX_CLASSES}; "
            "check --label, group the classes, or make two with --positive."
        )
    # One class for 1.5 and 1.50, under the spelling that sorts first.
    by_key = {_class_key(text): text for text in sorted(spellings, key=by_name, reverse=True)}
    classes = tuple(reversed(by_key.values()))
    if len(classes) < 2:
        raise InputError(
            f"The label {name} has only one class, {shown(classes[0])}; "
            "give rows of two classes or more, or another --label."
        )
    return classes


def _named_classes(label: ParsedColumn, known: Bools, classes: Sequence[str]) -> Ints:
    """Each value's position among the classes."""
    position = {_class_key(name): at for at, name in enumerate(classes)}
    found = np.array([position.get(_class_key(text), -1) for text in label.texts], np.int64)
    strangers = known & (found < 0)
    if strangers.any():
        raise InputError(
            f"{label.first(strangers)} is not among the schema's classes ({listed(classes)}); "
            "correct it, or add it to schema.classes or to the site's recode table."
        )
    return found


def _class_key(text: str) -> float | str:
    """Classes are equal as numbers, except codes such as 01, which are equal only as text."""
    number = number_of(text)
    if np.isnan(number) or re.match(r"0[0-9]", text):
        return value_key(text)
    return number


def _are_positive(
    label: ParsedColumn, known: Bools, positive: Sequence[str], at_set_up: bool
) -> Bools:
    """The values that an entry of `positive` names, or whose comparison they meet. Set-up checks each."""
    keys = np.array(list(map(_class_key, label.texts)), object)
    worded = label.words.any() or not (label.numeric & ~label.bound).any()
    chosen = np.zeros_like(known)
    for entry in positive:
        hits = known & (keys == _class_key(entry))
        comparison = re.fullmatch(r"\s*([<>]=?)(.+)", entry)
        limit = number_of(comparison[2]) if comparison else np.nan
        is_name = worded and (hits.any() or not at_set_up)  # among words, "<30" is a class's name
        if comparison and not np.isnan(limit) and not is_name:
            numbers = label.numbers("list the positive values in --positive", with_stand_ins=False)
            hits |= _COMPARISONS[comparison[1]](numbers, limit)
        elif at_set_up and not hits.any():
            _, spellings = label.groups(known)
            hint = suggest(entry, sorted(spellings, key=by_name))
            raise InputError(f"--positive names {shown(entry)}, which the label never is; {hint}")
        chosen |= hits
    if at_set_up and len(set(chosen[known])) < 2:
        raise InputError(
            f"--positive {','.join(positive)} makes {'every' if chosen.any() else 'no'} row positive, so the "
            "label has only one class; choose other values."
        )
    return chosen
