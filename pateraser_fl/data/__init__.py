"""From files to a schema and a cohort of arrays. Start at `reading`.

    readers/    a file as a `RawTable` of uninterpreted cells
    sites       each row's site, and a site's own names and codes turned into the schema's
    parsed      one column of all the tables, as numbers and words
    labels, ids each row's class and patient; `events` finds the event, and `times` reads its time
    infer/      at set-up, the columns' kinds; and checks of values that may mislead
    features    the schema's columns as an array

Doubts collect in `TableSet.findings`, whose stops are raised together at the end. What cannot be read at
all raises an `InputError` at once.
"""
