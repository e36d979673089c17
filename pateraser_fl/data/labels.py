"""From the label column to classes."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pateraser_fl.arrays import Bools, Ints
from pateraser_fl.data.events import timed_event, usual_event
from pateraser_fl.data.infer import names
from pateraser_fl.data.infer.checks import code_stops
from pateraser_fl.data.numbers import DASHES, NO, YES, is_placeholder, number_of
from pateraser_fl.data.parsed import FEW_VALUES, ParsedColumn, TableSet, if_meant
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import by_name, fold, folded, listed, plain, shown, value_key
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.findings import settled, stop

_TWO_CLASSES = ("negative", "positive")
_AS_TIME = (
    "give such a column as --time, and the one that tells the event from censoring as --label"
)
_MAX_GRADES = 20
"""A numeric label with more values is taken to be a measurement."""
_COMPARISONS = {">=": np.greater_equal, "<=": np.less_equal, ">": np.greater, "<": np.less}


def read_labels(
    table_set: TableSet, schema: Schema, as_categories: bool, classes: tuple[str, ...] = ()
) -> tuple[Schema, Ints]:
    """Read the schema's label column.

    Args:
        as_categories: take numbers as the names of classes, however many there are.
        classes: at set-up, the values that are classes exactly as written. By default they are inferred.

    Returns:
        The schema, with classes and event at set-up; and (n,) each row's class, -1 for no label.
    """
    at_set_up = not schema.classes
    if at_set_up:
        dashes = () if classes else _dash_classes(table_set, schema)
        schema = replace(schema, not_missing=dashes, inferred=True)
    kept = (*classes, *schema.classes, *schema.positive, *schema.negative, *schema.not_missing)
    label = ParsedColumn(table_set, schema.label, is_label=True, kept=kept)
    name = shown(schema.label)
    known = _labelled(label, kept, at_set_up)
    if not known.any():
        raise InputError(f"Column {name} holds no label in any row; choose another label.")
    if (
        at_set_up
        and not as_categories
        and len(label.distinct) > FEW_VALUES
        and names.names_time(label.name)
    ):
        # Classes that are cut from a censored time would count the censored among the dead.
        text = f"The label {name} looks like a time to an event; {_AS_TIME}."
        label.report(stop(text, if_meant(label.name, "if nobody is censored")))
    if at_set_up and not schema.positive:
        schema = _with_classes(
            label, known, schema, classes or _infer_classes(label, known, as_categories)
        )
    if schema.positive:
        positive = _are_positive(label, known, schema)
        schema = _with_negative(label, known & ~positive, schema)
        class_of_value = positive.astype(np.int64)
    else:
        class_of_value = _named_classes(label, known, schema.classes)
    labels = np.where(known, class_of_value, -1)[label.codes]
    if not as_categories and (at_set_up or schema.positive):
        numbers = np.where(known, label.provisional, np.nan)
        table_set.findings += code_stops(schema.label, numbers[label.codes])
    if at_set_up and schema.time and labels.all():
        problem = "is no label, and no row is censored; if it means censored, write so"
        label.refuse(
            ~known, problem, if_meant(schema.label, "to leave such rows out"), may_be_missing=False
        )

    unlabelled = labels < 0
    if unlabelled.any():
        text = (
            f"Left out {unlabelled.sum():,} of {len(labels):,} rows, which have no label "
            f"(first: {table_set.where(unlabelled)})."
        )
        label.report(settled(text, listed(label.spelt(~known & (label.texts != "")))))
    return schema, labels


def _with_classes(
    label: ParsedColumn, known: Bools, schema: Schema, classes: tuple[str, ...]
) -> Schema:
    """The schema with those classes and their event. With a time there are two, and it is the second."""
    positions = np.where(known, _named_classes(label, known, classes), -1)[label.codes]
    rows = {name: positions == at for at, name in enumerate(classes)}
    if schema.time:
        event = timed_event(label, rows, schema.time)
        if len(classes) != 2:
            return replace(schema, positive=(event,))
        return replace(schema, classes=tuple(sorted(classes, key=event.__eq__)), event=event)
    if len(classes) < 2:
        raise InputError(
            f"The label {shown(label.name)} has only one class, {listed(classes)}; "
            "give rows of two classes or more, or another label."
        )
    schema = replace(schema, classes=classes)
    return replace(schema, event=usual_event(label, rows)) if len(classes) == 2 else schema


def _with_negative(label: ParsedColumn, negative: Bools, schema: Schema) -> Schema:
    """The schema with its two classes. A word is negative if it is the sole one, confirmed, or censored."""
    is_confirmed = fold(schema.label) in folded(schema.as_is)
    meant = if_meant(schema.label, "if that is negative")
    if schema.classes:
        if schema.negative and not is_confirmed:
            strangers = negative & ~np.isin(label.keys, list(map(value_key, schema.negative)))
            label.refuse(strangers, "is neither positive nor negative in the schema", meant)
        return schema
    words = negative & ~label.numeric
    groups, spellings = label.groups(negative)
    if is_confirmed:
        label.settle(words, "count as negative")
    elif words.any() and (schema.time or len(spellings) == 1):
        schema = replace(schema, negative=tuple(spellings))
    elif words.any():
        commonest = np.bincount(groups[negative], label.counts[negative]).argmax()
        text = f"The label {label.name!r} would be negative for each of {listed(label.spelt(negative))}."
        label.report(stop(text, label.if_missing(negative & (groups != commonest)), meant))
    return replace(schema, classes=_TWO_CLASSES, event=_TWO_CLASSES[1])


def _dash_classes(table_set: TableSet, schema: Schema) -> tuple[str, ...]:
    """The dashes that mean "negative": no other value does, or they are the commonest under `positive`."""
    label = ParsedColumn(table_set, schema.label, is_label=True, kept=schema.positive)
    if label.numeric.any() or label.missing.all():
        return ()
    marked = ParsedColumn(table_set, schema.label, is_label=True, kept=tuple(DASHES)).missing
    dashes = label.missing & ~marked
    classes = set(label.keys[~label.missing])
    needed = len(classes) == 1
    if schema.positive:
        needed = (
            classes.issubset(map(value_key, schema.positive))
            or label.rows(dashes) > label.counts[~label.missing].max()
        )
    dashes &= needed
    label.settle(dashes, "hold a dash, and count as a negative result")
    return tuple(label.spelt(dashes))


def _labelled(label: ParsedColumn, named: Sequence[str], at_set_up: bool) -> Bools:
    """The values that are a label. Unless it is `named`, "unknown" is none, nor "not done" beside "no"."""
    classes = set(map(value_key, named))
    answers = classes.union(label.keys) if at_set_up else classes
    yes_or_no = answers & YES and answers & NO
    among_words = (label.words | label.bound).any() or not label.numeric.any()
    known = ~label.missing
    for at, key in enumerate(label.keys):
        no_number = label.no_number[at] and (key != "none" or not among_words)
        if no_number or is_placeholder(key) or (yes_or_no and key.startswith("not ")):
            known[at] &= key in classes
    if at_set_up and len(set(label.keys[known])) < 2 and not label.numeric.any():
        return ~label.missing  # "detected" and "ND"
    return known


def _infer_classes(label: ParsedColumn, known: Bools, as_categories: bool) -> tuple[str, ...]:
    name = shown(label.name)
    values = label.distinct
    most = _MAX_GRADES // 2 if (values % 1).any() else _MAX_GRADES
    if len(values) > most and label.numeric[known].all() and not as_categories:
        text = (
            f"The label {name} looks continuous, with {len(values):,} different numbers. If it is a time "
            f"to an event, {_AS_TIME}. If the numbers name classes, add --categories {name}."
        )
        if names.names_amount(label.name):
            median = np.nanmedian(label.provisional[label.codes])
            text += f" Cut an amount in two with --positive '>{median:g}'."
        raise InputError(text)
    # One class for 1.5 and 1.50, under the spelling that sorts first.
    _, spellings = label.groups(known)
    by_key = {_class_key(text): text for text in sorted(spellings, key=by_name, reverse=True)}
    return tuple(reversed(by_key.values()))


def _named_classes(label: ParsedColumn, known: Bools, classes: Sequence[str]) -> Ints:
    """Each value's position among the classes: by its exact text, or else by its key."""
    position = {_class_key(name): at for at, name in enumerate(classes)}
    found = np.array(
        [
            classes.index(text) if text in classes else position.get(_class_key(text), -1)
            for text in label.written
        ]
    )
    problem = (
        f"is not among the schema's classes ({listed(classes)}); correct it, or add it to "
        "schema.classes or to the site's recode table"
    )
    label.refuse(known & (found < 0), problem)
    return found


def _class_key(text: str) -> float | str:
    """Classes are equal as numbers, except codes such as 01, which are equal only as text."""
    number = number_of(plain(text))
    if np.isnan(number) or re.match(r" *0[0-9]", text):
        return value_key(text)
    return number


def _are_positive(label: ParsedColumn, known: Bools, schema: Schema) -> Bools:
    """The values that an entry of `positive` names, or whose comparison they meet. Set-up checks each."""
    at_set_up = not schema.classes
    keys = np.array(list(map(_class_key, label.texts)), object)
    worded = label.words.any() or not (label.numeric & ~label.bound).any()
    chosen = np.zeros_like(known)
    for entry in schema.positive:
        hits = known & (keys == _class_key(entry))
        comparison = re.fullmatch(r"\s*([<>]=?)(.+)", entry)
        is_name = worded and (hits.any() or not at_set_up)  # among words, "<30" is a class's name
        if comparison and not (is_name or np.isnan(number_of(comparison[2]))):
            hits |= _COMPARISONS[comparison[1]](
                label.numbers(with_stand_ins=False), number_of(comparison[2])
            )
        elif at_set_up and not hits.any():
            hint = suggest(entry, label.spelt(known))
            raise InputError(f"--positive names {shown(entry)}, which the label never is; {hint}")
        chosen |= hits
    if at_set_up and (not chosen.any() or (chosen[known].all() and not schema.time)):
        raise InputError(
            f"--positive {','.join(schema.positive)} makes {'every' if chosen.any() else 'no'} row positive, "
            "so the label has only one class; choose other values."
        )
    return chosen
