from dataclasses import replace

import pandas as pd
import pytest

from pateraser_fl.cli.main import main
from pateraser_fl.data.schema import Schema
from pateraser_fl.settings import Settings
from pateraser_fl.settings_file import settings_toml
from tests.cohorts import small_cohort
from tests.folders import Command, write_csv


class Clinic(Command):
    """The command, with a table of 60 patients that a test respells, saves and adds to the folder `f`."""

    def table(self, ids=None):
        frame = pd.read_csv(write_csv("table.csv", small_cohort(60)), dtype=str)
        return frame.assign(id=ids or [f"P{number:03d}" for number in range(60)])

    def init(self, frame, *flags):
        frame.to_csv("first.csv", index=False)
        roles = ("--label", "outcome", "--id", "id", "--site", "site")
        return self.json("init", "f", "--data", "first.csv", *roles, *flags)

    def adding(self, frame, *flags):
        frame.to_csv("next.csv", index=False)
        return ("add", "f", "--data", "next.csv", *flags)

    def digest(self):
        return self.json("status", "f")["model_sha256"]

    def state(self, patient):
        return self.json("status", "f", patient)["status"]

    def warnings(self, *words):
        assert main(list(words)) == 0
        return self._capsys.readouterr().err


@pytest.fixture
def clinic(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Clinic(capsys)


@pytest.fixture
def public_settings(tmp_path):
    """A settings file whose schema was not inferred, as method `private` needs."""
    ranges = {"marker": (-4, 6), "age": (0, 100), "noise": (-400, 400)}
    schema = Schema.of_numbers([*ranges, "smoker"], [0, 1], ["smoker"], ranges, label="outcome")
    path = tmp_path / "public.toml"
    path.write_text(settings_toml(Settings(replace(schema, id_column="id", site_column="site"))))
    return path
