"""The many-round and PyTorch examples of docs/methods.md."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from pateraser_fl import load_method
from simulations import compare, run
from tests.cohorts import small_cohort, trained
from tests.folders import write_csv

PAGE = (Path(__file__).parents[3] / "docs" / "methods.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"`(\w+)\.py`:\n\n```python\n(.*?)```", PAGE, re.S))


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    for name in ("subtract", "residual", "blur"):
        (tmp_path / f"{name}.py").write_text(EXAMPLES[name], encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)


def test_the_history_keeping_example_takes_out_all_that_a_site_added():
    method = load_method("subtract:Subtract", {"rounds": 3, "recovery": 0})
    federation = trained(small_cohort(), method=method, shards_per_site=1, simulated=True)
    start = method.learner_for(federation.settings.task()).initial(np.random.default_rng(0))
    (receipt,) = federation.withdraw_site("north").receipts
    (south,) = federation.coordinator.state.memory.values()
    np.testing.assert_allclose(federation.model.encoder.weights, start + south, atol=1e-12)
    assert south.any() and "history" in " ".join(receipt.notes)


@pytest.mark.slow
def test_the_example_of_a_step_on_the_rows_to_forget_is_tuned_and_measured(tmp_path, capsys):
    (command,) = re.findall(r"^python -m simulations.compare (.*blur:Blur.*)$", PAGE, re.M)
    table = ["--data", str(write_csv(tmp_path / "p.csv", small_cohort())), "--label", "outcome"]
    small = "--id id --site site --seeds 1 --set rounds=3 --set recovery=0 --tune-budget 2 --json"
    assert compare.main([*shlex.split(command), *table, *small.split()]) == 0
    found = json.loads(capsys.readouterr().out)
    idle, blurred = (entry["runs"][0] for entry in found["results"])
    assert blurred["model_sha256"] != idle["model_sha256"]
    assert abs(blurred["regained"]) < 0.5
    assert [*found["tuning"][0]["settings"]] == ["size", "steps"]


@pytest.mark.slow
def test_the_pytorch_example_equals_retraining_and_its_model_loads(tmp_path, capsys):
    pytest.importorskip("torch")
    (command,) = re.findall(r"^python -m simulations.run (.*residual:Residual.*)$", PAGE, re.M)
    table = ["--data", str(write_csv(tmp_path / "p.csv", small_cohort())), "--label", "outcome"]
    assert (
        run.main(
            [*shlex.split(command), *table, "--id", "id", "--site", "site", "--set", "rounds=2"]
        )
        == 0
    )
    assert "bit for bit" in " ".join(capsys.readouterr().out.split())
    exec(
        re.search(r"```python\n(from pateraser_fl import load_model.*?)```", PAGE, re.S)[1],
        names := {},
    )
    assert names["saved"].transform(small_cohort().features).shape == (200, 8)
