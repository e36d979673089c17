"""`python -m simulations.deployment`."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from pateraser_fl.children import descendants, is_alive, kill, scratch_home
from pateraser_fl.errors import TrainingError
from pateraser_fl.offline import SWITCHES
from simulations import deployment
from simulations.studies import deployment as study

pytestmark = pytest.mark.xdist_group("demonstration")


@pytest.mark.slow
def test_it_trains_erases_at_one_node_and_stops_everything(tmp_path, monkeypatch, capsys):
    others, started, run = set(descendants([os.getpid()])), set(), study._run

    def watched(coordinator):
        started.update(set(descendants([os.getpid()])) - others)
        return run(coordinator)

    monkeypatch.setattr(study, "_run", watched)
    assert deployment.main(["--json", "--out", str(tmp_path)]) == 0
    outcome = json.loads(capsys.readouterr().out)
    assert outcome["model_sha256"] == outcome["retrained_sha256"] != outcome["trained_sha256"]
    assert outcome["erase_messages"] == {"city/0": 0, "county/0": 1, "university/0": 0}
    assert len(started) >= 4 and not any(map(is_alive, started))
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "city",
        "coordinator",
        "county",
        "university",
    ]


@pytest.mark.slow
def test_a_failure_stops_everything(monkeypatch, capsys):
    others, started = set(descendants([os.getpid()])), set()

    def fail(coordinator, node):
        started.update(set(descendants([os.getpid()])) - others)
        raise TrainingError("Staged.")

    monkeypatch.setattr(study, "_await", fail)
    assert deployment.main([]) == 2
    assert capsys.readouterr().err == "error: Staged.\n"
    assert len(started) >= 4 and not any(map(is_alive, started))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
@pytest.mark.slow
def test_a_signal_stops_everything_and_removes_the_folders(tmp_path, how):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    environment = os.environ | SWITCHES | scratch_home(tmp_path / "home") | {"TMPDIR": str(scratch)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-m", "simulations.deployment"], env=environment, **pipes
    ) as child:
        started = []
        try:
            assert any("The SuperLink listens" in line for line in child.stdout), (
                child.stderr.read()
            )
            while len(psutil.Process(child.pid).children()) < 4:
                assert child.poll() is None, child.stderr.read()
                time.sleep(0.05)
            started = descendants([child.pid])
            assert list(scratch.glob("pateraser-*"))
            child.send_signal(how)
            assert (child.communicate(timeout=300)[1], child.returncode) == ("Interrupted.\n", 130)
            assert not any(map(is_alive, started)) and not list(scratch.glob("pateraser-*"))
        finally:
            child.kill()
            kill(started)


def test_a_folder_that_is_in_use_is_refused(tmp_path, capsys):
    (tmp_path / "mine.txt").write_text("keep")
    assert deployment.main(["--out", str(tmp_path)]) == 2
    assert "is in use" in capsys.readouterr().err and (tmp_path / "mine.txt").read_text() == "keep"
