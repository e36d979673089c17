"""The committed folder of format 1, which every release must open, on any machine."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from pateraser_fl import Exact, read_cohort
from pateraser_fl.federation.stored import StoredFederation
from tests.cohorts import trained, without

FIXTURE = Path(__file__).with_name("format-1")


@pytest.mark.parametrize("later_versions", [0, 1])
def test_a_folder_of_format_1_opens_upgrades_and_goes_on(tmp_path, monkeypatch, later_versions):
    monkeypatch.setattr(Exact, "version", Exact.version + later_versions)
    with StoredFederation.open(shutil.copytree(FIXTURE / "federation", tmp_path / "f")) as federation:
        status = federation.status()
        assert status.model_sha256 == status.last_receipt.model_sha256
        assert (status.receipts, [ticket.kind for ticket in status.pending]) == (2, ["erase"])
        assert [(site.name, site.patients, site.opted_in) for site in status.sites] == [
            ("north", 29, True),
            ("south", 30, False),
        ]
        assert status.needs_upgrade or not later_versions
        federation.upgrade()
        federation.run_pending()
        # This fails if the method gives other updates than it did, and its `version` was not raised.
        assert federation.verify().problems == ()

        cohort = read_cohort(FIXTURE / "patients.csv", schema=federation.settings.schema).cohort
        fresh = trained(without(cohort, "patient-0004", "patient-0007"))
        np.testing.assert_equal(vars(federation.training_rows()), vars(fresh.training_rows()))
        assert federation.add_rows(cohort).skipped == 2
        assert federation.run_pending().receipts[0].model_sha256 == fresh.model.sha256
