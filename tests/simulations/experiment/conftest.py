import importlib
import json
import sys
import textwrap

import pandas as pd
import pytest

from simulations.compare import main
from tests.cohorts import small_cohort


@pytest.fixture
def table(tmp_path):
    cohort = small_cohort(240)
    frame = pd.DataFrame(cohort.features.round(3), columns=cohort.schema.feature_names)
    frame.assign(patient=cohort.ids, site=cohort.sites, outcome=cohort.labels).to_csv(
        tmp_path / "patients.csv", index=False
    )
    return tmp_path / "patients.csv"


@pytest.fixture
def data(table):
    """The flags for 240 synthetic patients at two sites of two shards."""
    return [
        "--data",
        str(table),
        "--label",
        "outcome",
        "--id",
        "patient",
        "--site",
        "site",
        "--shards",
        "2",
    ]


@pytest.fixture
def as_json(capsys):
    """Run a command with --json, and give its object with the standard error under `stderr`."""

    def run(command, *flags, status=0):
        found = command([*map(str, flags), "--json"])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return json.loads(printed.out) | {"stderr": printed.err}

    return run


@pytest.fixture
def compare(as_json, data):
    """Compare on `data`, with one seed unless told."""
    return lambda *flags, status=0: as_json(main, *data, "--seeds", 1, *flags, status=status)


@pytest.fixture
def no_plots(monkeypatch):
    """Leave the plots out of a comparison's files, since they take long."""
    for name in ("measure_plots", "forgetting_plots"):
        monkeypatch.setattr(f"simulations.report.comparison.plots.{name}", lambda *_: ())


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Save a researcher's module in the current folder, in place of any that was imported under its name."""
    folder, names = tmp_path / "lab", set()
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in names:
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    def write(name, source):
        (folder / f"{name}.py").write_text(textwrap.dedent(source), encoding="utf-8")
        names.add(name)
        forget()

    yield write
    forget()
