"""Missing codes beside real extremes, columns that only one class has, and negated class names."""

import numpy as np
import pandas as pd
import pytest

from pateraser_fl import ReadOptions, frame_cohort
from tests.data.clinic import stops

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame({"age": RANDOM.normal(62, 9, 300).round(), "died": np.arange(300) % 3 == 0})
OPTIONS = ReadOptions(label="died")


@pytest.mark.parametrize("code", [999, -1])
def test_a_missing_code_is_named_without_the_real_extremes_beside_it(code):
    ages = np.where(np.arange(300) % 7 == 1, code, TABLE["age"])
    ages[[0, 2]] = 98
    with stops(f"--missing age={code} "):
        frame_cohort(TABLE.assign(age=ages), OPTIONS)


def test_a_column_that_is_filled_in_one_class_alone_is_left_out():
    causes = np.where(
        TABLE["died"] & (np.arange(300) < 210), np.resize(["sepsis", "stroke"], 300), ""
    )
    assert list(frame_cohort(TABLE.assign(cause=causes), OPTIONS).left_out) == ["cause"]


def test_a_class_outranks_its_negation_as_the_event_even_if_it_is_commoner():
    table = TABLE.assign(died=np.where(TABLE["died"], "notckd", "ckd"))
    assert frame_cohort(table, OPTIONS).cohort.schema.event == "ckd"


def test_doses_far_apart_are_amounts():
    doses = np.resize([0, 5, 10, 80], 300)
    assert not frame_cohort(TABLE.assign(statin=doses), OPTIONS).findings
