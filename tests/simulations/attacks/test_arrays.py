"""The audit of arrays and of times to event."""

import numpy as np
import pytest

from pateraser_fl import InputError
from simulations.experiment import audit
from tests.cohorts import small_cohort, with_follow_up


def test_images_too_large_for_the_attacks_are_refused():
    images = np.random.default_rng(0).random((100, 3, 30, 30))
    with pytest.raises(InputError, match="at most 2,000"):
        audit(images, np.arange(100) % 2, method="fedavg")


@pytest.mark.slow
def test_with_times_the_attacks_work_without_the_mask_and_the_time_is_called_unattacked():
    result = audit(with_follow_up(small_cohort(1200)), only_mask=True, erasures=60).json()
    values = result["mask"]["answers"][0]
    assert values["unmasked"]["figure"]["low"] > values["masked"]["figure"]["high"]
    assert any("follow-up" in line for line in result["unchecked"])
