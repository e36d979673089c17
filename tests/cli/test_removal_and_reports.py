"""Removing bad rows, and what the commands say that they did."""

from pathlib import Path

import pandas as pd
import psutil
import pytest

from tests.folders import contents, found_in


def test_a_bad_delivery_is_removed_without_erasing_anyone(clinic):
    table = clinic.table()
    clinic.init(table[:40])
    clean = clinic.json("erase", "f", "P000")["model_sha256"]
    bad = pd.concat([table[:40], table[40:].assign(age="9999")])
    ticket = clinic.json(*clinic.adding(bad, "--accept", "north,south", "--as-is", "age"))["ticket"]
    clinic("erase", "f", "P050")
    removed = clinic.json("remove", "f", "--ticket", ticket)
    assert (removed["removed"], removed["model_sha256"]) == (19, clean)
    assert "No stored row" in clinic.error("remove", "f", "--ticket", ticket)
    corrected = clinic.json(*clinic.adding(table))
    assert (corrected["new"], corrected["skipped"], corrected["readmitted"]) == (19, 2, 0)
    assert "Verified" in clinic("verify", "f")


@pytest.mark.parametrize("flags", [["--append"], ["--new-site"]])
def test_a_ticket_takes_out_exactly_the_rows_that_it_brought(clinic, flags):
    table = clinic.table()
    first = clinic.init(table)["model_sha256"]
    new = table.assign(site="west") if "--new-site" in flags else pd.concat([table, table])
    ticket = clinic.json(*clinic.adding(new, *flags))["ticket"]
    assert clinic.json("remove", "f", "--ticket", ticket)["model_sha256"] == first


def test_removed_patients_can_simply_be_added_again(clinic):
    first = clinic.init(table := clinic.table())["model_sha256"]
    assert "not restored" in clinic("remove", "f", "P001", "north:P002")
    assert clinic.state("P001") == "unknown" and clinic.digest() != first
    assert clinic.json(*clinic.adding(table))["model_sha256"] == first
    assert "either" in clinic.error("remove", "f")


def test_add_says_how_many_rows_it_replaces_and_a_dry_run_says_the_same(clinic, tmp_path):
    table = clinic.table()
    clinic.init(pd.concat([table, *[table[:1]] * 23]))
    before = contents(tmp_path / "f")
    assert "rows: 23" in clinic.error(*clinic.adding(table[:1]))
    planned = clinic(*clinic.adding(table[:1], "--dry-run", "--replace"))
    assert contents(tmp_path / "f") == before
    for printed in (planned, clinic(*clinic.adding(table[:1], "--replace"))):
        assert "give way to the new ones: 23" in printed


def test_options_may_stand_before_the_ids(clinic):
    clinic.init(clinic.table(["-5", *(f"P{number:03d}" for number in range(1, 60))]))
    assert "would contact" in clinic("erase", "f", "--dry-run", "P001")
    assert len(clinic.json("erase", "--wait", 5, "f", "P001", "--defer", "P002")["shards"]) == 2
    assert "Done" in clinic("erase", "f", "--", "-5")


def test_a_request_can_be_repeated(clinic):
    clinic.init(clinic.table())
    clinic("erase", "f", "P000", "--defer")
    assert clinic.json("erase", "f", "P000")["receipts"]
    again = clinic.json("erase", "f", "P000", "P001")
    assert again["repeated"] == 1 and again["receipts"]
    assert clinic.json("erase", "f", "P000", "P001")["model_sha256"] == again["model_sha256"]


def test_a_shard_that_has_spent_its_releases_is_said_to_have_left_the_model(
    clinic, public_settings
):
    clinic.init(
        clinic.table(), "--settings", public_settings, "--method", "private", "--releases", 2
    )
    assert "retrained" in clinic("erase", "f", "P000")
    printed = clinic("erase", "f", "P002", status=1)
    assert "No longer in the model: shard north/0" in printed and "retrained" not in printed


def test_a_certificate_names_the_request_and_no_patient(clinic, tmp_path):
    clinic.init(table := clinic.table())
    ticket = clinic.json("erase", "f", "P000", "--defer")["ticket"]
    assert "still pending" in clinic.error("certificate", "f", ticket)
    (receipt,) = clinic.json("resume", "f")["receipts"]
    page = clinic("certificate", "f", ticket, "--reference", "DPO-<17>")
    for fact in (
        *(receipt[key] for key in ("filed", "completed", "model_sha256")),
        "north/0",
        "DPO-<17>",
        "Verified",
    ):
        assert fact in page
    assert "P000" not in page and "cannot reach" in page and not found_in(tmp_path / "f", [b"DPO-"])
    clinic(*clinic.adding(table, "--readmit"))
    clinic("erase", "f", "P001", "--defer")
    clinic("certificate", "f", ticket, "--reference", "DPO-<17>", "--out", "page.html", status=1)
    html = Path("page.html").read_text(encoding="utf-8")
    assert "DPO-&lt;17&gt;" in html and "NOT VERIFIED" in html and "readmitted one or more" in html


def test_a_training_that_cannot_fit_in_memory_is_refused_at_once(clinic, monkeypatch):
    wide = pd.DataFrame(
        {f"x{at}": [(row * at) % 7 + row % 3 for row in range(30)] for at in range(300)}
    )
    wide.assign(outcome=[0, 1] * 15).to_csv("wide.csv", index=False)
    memory = psutil.virtual_memory()._replace(total=2 * 10**8)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert "GB of memory" in clinic.error(
        "init", "f", "--data", "wide.csv", "--label", "outcome", "--shards", 100
    )
    assert not Path("f").exists()
