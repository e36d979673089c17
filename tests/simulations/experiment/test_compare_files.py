"""What `simulations.compare --out` writes, and what a later call takes from it."""

import json
import re

import pandas as pd
import pytest

from simulations import compare as command
from simulations.api import Comparison
from simulations.experiment import grid

NAMED = """
    from dataclasses import dataclass
    from pateraser_fl import Exact

    @dataclass(frozen=True, kw_only=True)
    class Named(Exact):
        tag: str = ""
"""
FLAGS = ("--methods", "exact", "--erase-random", 1)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def resumed(compare, out, monkeypatch):
    """How many runs a call takes from `out`. It writes only the runs, since plots take long."""
    monkeypatch.setattr(Comparison, "write", lambda *_: None)
    return lambda *flags, status=0: compare(*FLAGS[2:], "--out", out, *flags, status=status)[
        "resumed_runs"
    ]


@pytest.mark.slow
def test_the_files_agree_with_each_other_and_name_no_patient(compare, out):
    flags = [
        "--methods",
        "exact,finetune",
        "--seeds",
        2,
        "--sweep",
        "shards=1,2",
        "--erase",
        "patient-0007",
    ]
    found = compare(*flags, "--erase=patient-0008", "--out", out)
    del found["stderr"]
    assert json.loads((out / "results.json").read_text(encoding="utf-8")) == found
    runs, summary = pd.read_csv(out / "results.csv"), pd.read_csv(out / "summary.csv")
    assert runs["seed"].tolist() == [0, 1] * 3
    assert runs["sweep_shards"].fillna(0).tolist() == [1, 1, 2, 2, 0, 0]
    means = runs["after_auroc"].to_numpy().reshape(3, 2).mean(axis=1)
    assert summary.query("measure == 'after_auroc'")["mean"].tolist() == pytest.approx(means)
    page = (out / "report.html").read_text(encoding="utf-8")
    for text in (
        page,
        *((out / name).read_text(encoding="utf-8") for name in ("tables.md", "tables.tex")),
    ):
        assert all(f"{100 * mean:.2f} " in text for mean in means)
    for name in ("gain", "scores", "cost", "distance"):
        assert (out / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (out / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    assert (
        page.index("Erasure equalled retraining")
        < page.index("<svg")
        < page.index("--sweep shards=1,2")
    )
    assert not re.search(r'(src|href)="(?!#|data:)', page)
    assert not any(b"patient-000" in path.read_bytes() for path in out.rglob("*.*"))

    compare("--methods", "exact", "--erase-random", 0, "--test-share", 0, "--out", out)
    assert not list(out.glob("*.png"))


def test_a_users_text_stays_text(data, write_module, out, capsys):
    write_module("named", NAMED)
    tags = ["=1+1", "<i>x</i>", r"$\bad{$", "[red]a|b"]
    flags = ["--methods", "named:Named", "--seeds", "1", "--erase-random", "1", "--test-share", "0"]
    assert command.main([*data, *flags, "--sweep", f"tag={','.join(tags)}", "--out", str(out)]) == 0
    assert "[red]a|b" in capsys.readouterr().out
    assert pd.read_csv(out / "results.csv")["sweep_tag"].tolist() == ["'=1+1", *tags[1:]]
    page, markdown, latex = (
        (out / name).read_text(encoding="utf-8")
        for name in ("report.html", "tables.md", "tables.tex")
    )
    assert "<i>" not in page + markdown
    assert "&lt;i&gt;x" in page
    assert r"\$\textbackslash{}bad\{\$" in latex


def test_an_interrupted_sweep_goes_on_where_it_stopped(compare, resumed, data, out, monkeypatch):
    flags, real, calls = [*FLAGS, "--seeds", 2, "--sweep", "shards=1,2"], grid.run_trial, []

    def interrupted(*given, **options):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return real(*given, **options)

    monkeypatch.setattr(grid, "run_trial", interrupted)
    assert command.main([*data, *map(str, flags), "--out", str(out)]) == 130
    again = compare(*flags, "--out", out)
    assert (again["resumed_runs"], len(calls)) == (3, 5)
    for mine, fresh in zip(again["results"], compare(*flags)["results"], strict=True):
        for measure in ("after_auroc", "before_auroc_gain", "clients"):
            assert mine["summary"][measure] == fresh["summary"][measure]
    assert resumed(*FLAGS, "--seeds", 3, "--sweep", "shards=1,2,3") == 4


@pytest.mark.parametrize(
    "change",
    [
        "--seed 1",
        "--shards 3",
        "--set min_patients=6",
        "--erase-random 2",
        "--erase patient-0001",
        "--batch 2",
        "--test-share 0.3",
        "--validation",
        "--max-queries 10",
        "--drop noise",
        "--shared-ids",
    ],
)
def test_a_run_with_other_settings_is_not_taken(resumed, change):
    assert [resumed(*FLAGS), resumed(*FLAGS, *change.split()), resumed(*FLAGS)] == [0, 0, 1]


@pytest.mark.parametrize(
    ("column", "value"), [("marker", 9.0), ("patient", "other"), ("site", "south")]
)
def test_a_run_on_other_rows_is_not_taken(resumed, table, column, value):
    resumed(*FLAGS)
    frame = pd.read_csv(table)
    frame.loc[0, column] = value
    frame.to_csv(table, index=False)
    assert resumed(*FLAGS) == 0


def test_a_run_of_another_timeline_is_not_taken(compare, resumed, out, tmp_path):
    def taken(ids, *flags):
        text = f'days = 5\n[policy]\nbatch = 2\n[[event]]\nkind = "erase"\nday = 1\nids = {json.dumps(ids)}\n'
        (tmp_path / "days.toml").write_text(text)
        scenario = ["--scenario", tmp_path / "days.toml"]
        return compare("--methods", "exact", *scenario, "--out", out, *flags)["resumed_runs"]

    assert [taken(["patient-0001"]), taken(["patient-0002"]), taken(["patient-0001"])] == [0, 0, 1]
    assert taken(["patient-0001"], "--sweep", "batch=1") == 0


def test_a_run_of_edited_code_is_not_taken(resumed, write_module):
    flags = ("--methods", "exact,named:Named")
    write_module("beside", "STEP = 1")
    write_module("named", f"    import beside{NAMED}")
    assert [resumed(*flags), resumed(*flags)] == [0, 2]
    write_module("beside", "STEP = 2")
    assert resumed(*flags) == 1
    write_module("named", f"    import beside, math{NAMED}")
    assert resumed(*flags) == 1


def test_a_damaged_or_failed_run_is_done_again(resumed, out):
    resumed(*FLAGS)
    (kept,) = (out / "runs").iterdir()
    kept.write_text(kept.read_text()[:50])
    assert [resumed(*FLAGS), resumed(*FLAGS)] == [0, 1]
    assert [resumed(*FLAGS, "--set", "min_patients=999", status=1) for _ in range(2)] == [0, 0]
