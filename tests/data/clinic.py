"""A small synthetic clinic as rows of text, and the means to save it in other ways."""

import csv
import io
from contextlib import contextmanager

import numpy as np
import pytest

from pateraser_fl.cli.shell import as_flag
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.reading import read_cohort
from pateraser_fl.findings import StopError

HEADER = [
    "patient_id",
    "age",
    "weight",
    "platelets",
    "sg",
    "excess",
    "sex",
    "ward",
    "smoker",
    "outcome",
]
FEATURES = (
    *("age", "weight", "platelets", "sg", "excess"),
    *("sex=F", "sex=M", "ward=Cardiology", "ward=Médecine interne", "smoker"),
)


def clinic(n=60, seed=0, first=1):
    """The header and n patients. Every tenth has no weight."""
    random, rows = np.random.default_rng(seed), [list(HEADER)]
    for at in range(n):
        died = at % 3 == 0
        rows.append(
            [
                f"{first + at:03d}",
                str(89 if at == 0 else random.integers(30, 80) + 5 * died),
                "" if at % 10 == 9 else f"{random.normal(75, 12):.1f}",
                str(random.integers(100_000, 400_000)),
                str(random.choice(["1.005", "1.015", "1.025"])),
                f"{random.normal(0, 3):.1f}",
                "FM"[at % 2],
                ["Cardiology", "Médecine interne"][at // 2 % 2],
                str(at // 4 % 2),
                "died" if died else "survived",
            ]
        )
    return rows


def text(rows, separator=",", end="\n", **dialect):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator=end, **dialect).writerows(rows)
    return out.getvalue()


def changed(rows, names, change, only=None):
    """A copy with `change` applied to the named columns: in every data row, or `only` in that one."""
    at = {rows[0].index(name) for name in names.split()}
    return [
        [
            change(cell) if i in at and number and only in (None, number) else cell
            for i, cell in enumerate(row)
        ]
        for number, row in enumerate(rows)
    ]


def with_column(rows, name, value):
    return [[*row, value(number) if number else name] for number, row in enumerate(rows)]


def save(path, content):
    content = text(content) if isinstance(content, list) else content
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(folder, content, schema=None, **options):
    roles = {} if schema else {"label": "outcome", "id": "patient_id"}
    return read_cohort(save(folder / "clinic.csv", content), ReadOptions(**roles | options), schema)


def column(reading, name):
    return reading.cohort.features[:, reading.cohort.schema.feature_names.index(name)]


def warned(reading, *words):
    return any(all(word in str(finding) for word in words) for finding in reading.findings)


@contextmanager
def stops(*words):
    """Expect a stop that holds all the words, with its answers written as flags."""
    with pytest.raises(StopError) as caught:
        yield
    texts = [StopError([finding]).explained(as_flag) for finding in caught.value.stops]
    assert any(all(word in text for word in words) for text in texts), texts
