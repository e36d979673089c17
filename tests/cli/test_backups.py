"""Folders that were restored, damaged or made read-only."""

import shutil
import sys
from pathlib import Path, PureWindowsPath

from pateraser_fl.cli.main import main
from pateraser_fl.storage.database import file_uri
from tests.folders import contents, lose_rows
from tests.storage.faults import needs_fork, without_write_access


def test_a_backup_from_between_a_filing_and_its_round_completes_it_again(clinic):
    """Under a method whose rounds need the rows: they come back together with the ticket."""
    clinic.init(clinic.table(), "--method", "downdate")
    clinic("erase", "f", "P000", "--defer")
    shutil.copy("f/federation.db", "backup.db")
    erased = clinic.json("resume", "f")["model_sha256"]
    shutil.copy("backup.db", "f/federation.db")
    assert "run `resume` first" in clinic.error("export", "f", "--out", "out")
    assert clinic.json("resume", "f")["model_sha256"] == erased
    assert clinic.json("erase", "f", "P002")["pending"] == []


def test_giving_up_one_of_two_damaged_sites_is_reported_truly(clinic):
    clinic.init(clinic.table().assign(site=["north", "south", "west"] * 20), "--opt-in")
    for name in ("north", "south"):
        lose_rows("f", name)
    assert len(clinic.json("status", "f", status=1)["problems"]) == 2
    found = clinic.json("similar", "f", "west:P002", "-k", 60, status=1)
    assert {match["site"] for match in found["queries"][0]["matches"]} == {"west"}
    assert "Site 'south' cannot be used" in clinic.warnings("withdraw", "f", "north", "--damaged")
    assert "Done: withdraw" in clinic("withdraw", "f", "south", "--damaged")
    assert [site["name"] for site in clinic.json("status", "f")["sites"]] == ["west"]


@needs_fork
def test_a_read_only_backup_can_be_inspected(clinic, tmp_path):
    clinic.init(clinic.table())
    ticket = clinic.json("erase", "f", "P000")["ticket"]
    reading = [
        ["status", "f"],
        ["verify", "f"],
        ["export", "f", "--out", "out"],
        ["certificate", "f", ticket],
    ]
    for words in reading:  # which imports all that they need
        clinic(*words)
    Path("out").chmod(0o777)
    before = contents(tmp_path / "f")

    def work():
        assert [main(words) for words in (*reading, ["erase", "f", "P001"])] == [0, 0, 0, 0, 2]

    assert "is read-only" in without_write_access(tmp_path / "f", work)
    assert contents(tmp_path / "f") == before


def test_a_windows_share_has_no_host_in_its_address():
    assert file_uri(PureWindowsPath(r"\\server\share\a b.db")) == "file:////server/share/a%20b.db"
    assert file_uri(PureWindowsPath(r"C:\study\a.db")) == "file:///C:/study/a.db"


def test_output_that_is_redirected_in_a_windows_code_page_keeps_its_text(clinic, monkeypatch):
    clinic.init(clinic.table().assign(site="Łódź − 1"))
    with Path("out.txt").open("w", encoding="cp1252") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        assert main(["status", "f"]) == 0
    assert "Łódź − 1" in Path("out.txt").read_text(encoding="utf-8")
