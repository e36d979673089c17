"""From the label column to classes."""

import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from pateraser_fl.arrays import Bools, Ints
from pateraser_fl.data.infer import names
from pateraser_fl.data.infer.checks import code_stops
from pateraser_fl.data.numbers import DASHES, NO, YES, is_placeholder, number_of
from pateraser_fl.data.parsed import FEW_VALUES, ParsedColumn, TableSet, if_meant
from pateraser_fl.data.schema import MAX_CLASSES, Schema
from pateraser_fl.data.spelling import by_name, fold, folded, listed, shown, value_key
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.findings import Answer, StopError, settled, stop

_TWO_CLASSES = ("negative", "positive")
_AS_TIME = (
    "give such a column as --time, and the one that tells the event from censoring as --label"
)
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
        The schema, with classes and event at set-up; and (n,) each row's class, -1 for no label.
    """
    at_set_up = not schema.classes
    if at_set_up:
        schema = replace(schema, not_missing=_dash_classes(table_set, schema), inferred=True)
    kept = (*schema.classes, *schema.positive, *schema.negative, *schema.not_missing)
    label = ParsedColumn(table_set, schema.label, is_label=True, kept=kept)
    known = _labelled(label, kept, at_set_up)
    if not known.any():
        raise InputError(
            f"Column {shown(schema.label)} holds no label in any row; choose another label."
        )
    if at_set_up and not as_categories:
        _check_not_a_time(label)
    if at_set_up and not schema.positive:
        classes = _infer_classes(label, known, as_categories, 1 if schema.time else 2)
        declared = (table.declared.events.get(fold(schema.label)) for table in table_set.tables)
        counts = np.bincount(_named_classes(label, known, classes)[known], label.counts[known])
        schema = with_classes(schema, classes, counts, filter(None, declared))
    if schema.positive:
        positive = _are_positive(label, known, schema, at_set_up)
        schema = _with_negative(label, known & ~positive, schema)
        class_of_value = positive.astype(np.int64)
    else:
        class_of_value = _named_classes(label, known, schema.classes)
    labels = np.where(known, class_of_value, -1)[label.codes]
    if not as_categories and (at_set_up or schema.positive):
        numbers = np.where(known, label.provisional, np.nan)
        table_set.findings += code_stops(schema.label, numbers[label.codes])
    if at_set_up and schema.time and not known.all() and labels.all():
        text = f"{label.first(~known)} is no label, and no row is censored; if it means censored, write so."
        label.report(stop(text, if_meant(schema.label, "to leave such rows out")))

    unlabelled = np.flatnonzero(labels < 0)
    if len(unlabelled):
        text = (
            f"Left out {len(unlabelled):,} of {len(labels):,} rows, which have no label "
            f"(first: {table_set.where(unlabelled[0])})."
        )
        label.report(settled(text, label.quoted(~known & (label.texts != ""))))
    return schema, labels


def with_classes(
    schema: Schema, classes: tuple[str, ...], counts: Ints, declared: Iterable[str] = ()
) -> Schema:
    """The schema with those classes and their event. With a time, that is the second, and is never guessed.

    Args:
        counts: the rows of each class. Without a time, the rarer of two is the event if nothing else tells.
        declared: the value labels that the files give to the code 1.
    """
    event = _named_event(schema, classes, declared) if len(classes) <= 2 else None
    if not schema.time:
        if len(classes) == 2:
            event = event or classes[int(counts[1] <= counts[0])]
        return replace(schema, classes=classes, event=event)
    if event is None:
        text = (
            f"With a time, the label {shown(schema.label)} must tell the event from censoring, and it is "
            f"not clear which of {listed(classes)} is the event."
        )
        meaning = "if that is the event, and the rest are censored"
        raise StopError(
            [stop(text, *(Answer(meaning, "positive", (name,)) for name in classes[:6]))]
        )
    if len(classes) == 1:  # nobody is censored
        return replace(schema, positive=classes)
    return replace(schema, classes=tuple(sorted(classes, key=event.__eq__)), event=event)


def _named_event(schema: Schema, classes: Sequence[str], declared: Iterable[str]) -> str | None:
    """The class that a word such as "dead" or "censored" shows to be the event, or else a code such as 1."""
    by_key = {value_key(name): name for name in classes}
    spared = {key for key in by_key.keys() - NO if names.NO_OUTCOME.search(key)}
    worded = [key for key in by_key.keys() - spared if spared or names.BAD_OUTCOME.search(key)]
    if len(worded) == 1:
        return by_key[worded[0]]
    if schema.time and names.NO_OUTCOME.search(names.words(schema.label)):
        return None  # under "censored", some tables write 1 for censoring and some for the event
    events = by_key.keys() & map(value_key, declared)
    if not events and (by_key.keys() & NO or len(classes) == 1):
        events = by_key.keys() & YES
    if schema.time and by_key.keys() == {"1", "2"}:  # as in R's survival package
        events = {"2"}
    for key, other in permutations(by_key, 2):
        if not events and re.fullmatch(rf"(no|not|non)[\W_]*{re.escape(key)}", other):
            events = {key}
    return by_key[min(events)] if events else None


def _check_not_a_time(label: ParsedColumn) -> None:
    """Classes that are cut from a censored time would count the censored among the dead."""
    name = names.words(label.name)
    if len(label.distinct) > FEW_VALUES and (
        names.FOLLOW_UP.search(name) or names.TIME.search(name)
    ):
        text = f"The label {shown(label.name)} looks like a time to an event; {_AS_TIME}."
        label.report(stop(text, if_meant(label.name, "if nobody is censored")))


def _with_negative(label: ParsedColumn, negative: Bools, schema: Schema) -> Schema:
    """The schema with its two classes. A word is negative only if it is the sole one, or confirmed."""
    name = shown(schema.label)
    words = negative & ~label.numeric
    _, spellings = label.groups(negative)
    if fold(schema.label) in folded(schema.as_is):
        if not schema.classes:
            label.settle(words, "count as negative")
    elif schema.classes:
        named = np.isin(list(map(value_key, label.texts)), list(map(value_key, schema.negative)))
        strangers = negative & ~named
        if schema.negative and strangers.any():
            text = f"{label.first(strangers)} is neither positive nor negative in the schema."
            meant = if_meant(schema.label, "if it is negative")
            label.report(stop(text, label.if_missing(strangers), meant))
    elif words.any() and len(spellings) > 1:
        groups, _ = label.groups(negative)
        commonest = np.bincount(groups[negative], label.counts[negative]).argmax()
        text = f"The label {name} would be negative for each of {label.quoted(negative)}."
        meant = if_meant(schema.label, "if they all are negative")
        label.report(stop(text, label.if_missing(negative & (groups != commonest)), meant))
    elif words.any():
        schema = replace(schema, negative=tuple(spellings))
    return (
        schema if schema.classes else replace(schema, classes=_TWO_CLASSES, event=_TWO_CLASSES[1])
    )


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
    label.settle(dashes, "hold a dash, and count as a negative result")
    return tuple(sorted(set(label.texts[dashes])))


def _labelled(label: ParsedColumn, named: Sequence[str], at_set_up: bool) -> Bools:
    """The values that are a label. Unless it is `named`, "unknown" is none, nor "not done" beside "no"."""
    keys = list(map(value_key, label.texts))
    classes = set(map(value_key, named))
    answers = classes.union(keys) if at_set_up else classes
    yes_or_no = bool(answers & YES and answers & NO)
    among_words = (label.words | label.bound).any() or not label.numeric.any()
    known = ~label.missing
    for at, key in enumerate(keys):
        no_number = label.no_number[at] and (key != "none" or not among_words)
        if no_number or is_placeholder(key) or (yes_or_no and key.startswith("not ")):
            known[at] &= key in classes
    if at_set_up and len(label.groups(known)[1]) < 2 and not label.numeric.any():
        return ~label.missing  # "detected" and "ND"
    return known


def _infer_classes(
    label: ParsedColumn, known: Bools, as_categories: bool, fewest: int
) -> tuple[str, ...]:
    name = shown(label.name)
    if label.numeric[known].all() and not as_categories:
        values = label.distinct
        has_fractions = (values % 1).any()
        if len(values) > (_MAX_GRADES // 2 if has_fractions else _MAX_GRADES):
            median = np.median(label.provisional[known].repeat(label.counts[known]))
            cut = (
                f" Cut an amount in two with --positive '>{median:g}'."
                if names.names_amount(label.name)
                else ""
            )
            raise InputError(
                f"The label {name} looks continuous, with {len(values):,} different numbers. If it is a time "
                f"to an event, {_AS_TIME}. If the numbers name classes, add --categories {name}.{cut}"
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
    if len(classes) < fewest:
        raise InputError(
            f"The label {name} has only one class, {shown(classes[0])}; "
            "give rows of two classes or more, or another --label."
        )
    return classes


def _named_classes(label: ParsedColumn, known: Bools, classes: Sequence[str]) -> Ints:
    """Each value's position among the classes."""
    position = {_class_key(name): at for at, name in enumerate(classes)}
    exact = {name: at for at, name in enumerate(classes)}
    found = np.array([exact.get(text, position.get(_class_key(text), -1)) for text in label.texts])
    strangers = known & (found < 0)
    if strangers.any():
        text = (
            f"{label.first(strangers)} is not among the schema's classes ({listed(classes)}); "
            "correct it, or add it to schema.classes or to the site's recode table."
        )
        label.report(stop(text, label.if_missing(strangers)))
    return found


def _class_key(text: str) -> float | str:
    """Classes are equal as numbers, except codes such as 01, which are equal only as text."""
    number = number_of(text)
    if np.isnan(number) or re.match(r"0[0-9]", text):
        return value_key(text)
    return number


def _are_positive(label: ParsedColumn, known: Bools, schema: Schema, at_set_up: bool) -> Bools:
    """The values that an entry of `positive` names, or whose comparison they meet. Set-up checks each."""
    keys = np.array(list(map(_class_key, label.texts)), object)
    worded = label.words.any() or not (label.numeric & ~label.bound).any()
    chosen = np.zeros_like(known)
    for entry in schema.positive:
        hits = known & (keys == _class_key(entry))
        comparison = re.fullmatch(r"\s*([<>]=?)(.+)", entry)
        limit = number_of(comparison[2]) if comparison else np.nan
        is_name = worded and (hits.any() or not at_set_up)  # among words, "<30" is a class's name
        if comparison and not np.isnan(limit) and not is_name:
            numbers = label.numbers(with_stand_ins=False)
            hits |= _COMPARISONS[comparison[1]](numbers, limit)
        elif at_set_up and not hits.any():
            _, spellings = label.groups(known)
            hint = suggest(entry, sorted(spellings, key=by_name))
            raise InputError(f"--positive names {shown(entry)}, which the label never is; {hint}")
        chosen |= hits
    if at_set_up and (not chosen.any() or (chosen[known].all() and not schema.time)):
        raise InputError(
            f"--positive {','.join(schema.positive)} makes {'every' if chosen.any() else 'no'} row positive, "
            "so the label has only one class; choose other values."
        )
    return chosen
