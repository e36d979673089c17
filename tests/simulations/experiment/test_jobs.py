"""Trials in several processes give what one process gives."""

import os
import subprocess
import sys
import time
from contextlib import nullcontext
from unittest.mock import Mock

import pandas as pd
import psutil
import pytest

from pateraser_fl import Exact, TrainingError
from pateraser_fl.children import descendants, is_alive, kill, wait_while
from simulations.experiment import compare
from simulations.experiment.jobs import as_finished, parallel_map
from simulations.options.shared import Workers

FAULTY = """
    import os
    from pateraser_fl import Exact

    class Leaky(Exact):
        def check(self, task):
            print("hello")
            raise KeyError("a row")

    class Dies(Exact):
        def check(self, task):
            os._exit(1)
"""


@pytest.mark.slow
def test_two_jobs_give_the_figures_of_one_and_outlive_failures(
    write_module, capsys, tmp_path, monkeypatch
):
    class Local(Exact):
        pass

    monkeypatch.setattr("simulations.api.Comparison.write", lambda *_: None)
    write_module("faulty", FAULTY)
    methods = {"local": Local(), "fedavg": "fedavg", "puf": "puf", "leaky": "faulty:Leaky"}
    same = {
        "cohort": {"sizes": [200, 150]},
        "seeds": 1,
        "erase_random": 1,
        "measures": [lambda a, b, c: 1],
    }
    two = compare(**same, methods=methods | {"dies": "faulty:Dies"}, jobs=2, out=tmp_path)
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("hello\n"), printed.err.count("KeyError: 'a row'")) == (
        "",
        1,
        1,
    )
    assert "worker process died" in two.runs.error.iloc[-1]
    one = compare(**same, methods=methods)
    columns = [name for name in one.runs if "seconds" not in name]
    pd.testing.assert_frame_equal(two.runs[columns].iloc[:-1], one.runs[columns], check_exact=True)
    assert two.models("puf").unlearned.sha256 == one.models("puf").unlearned.sha256
    assert "disturbs the times" in two.report.subtitle


def test_results_keep_their_order_and_an_interruption_ends_the_workers():
    found = parallel_map(lambda number: (number**2, os.getpid()), range(6), Workers(2))
    squares, workers = zip(*found, strict=True)
    assert squares == (0, 1, 4, 9, 16, 25)
    assert os.getpid() not in workers
    assert not any(map(psutil.pid_exists, workers))

    def interrupt(_):
        raise KeyboardInterrupt

    before = set(psutil.Process().children())
    with pytest.raises(KeyboardInterrupt):
        parallel_map(abs, range(6), Workers(2), interrupt)
    assert set(psutil.Process().children()) <= before


@pytest.mark.slow
def test_a_worker_that_has_grown_is_replaced_and_no_result_is_lost():
    kept = []

    def grow(number):
        kept.append(b"x" * (320_000_000 if len(kept) == 1 else 1))  # joblib takes 300 MB for a leak
        time.sleep(1.1 if len(kept) == 2 else 0)  # and looks once a second
        return number, os.getpid()

    numbers, workers = zip(*parallel_map(grow, range(5), Workers(2)), strict=True)
    assert numbers == (0, 1, 2, 3, 4)
    assert len(set(workers)) > 2


@pytest.mark.slow
@pytest.mark.parametrize("on_ray", [False, True])
def test_a_worker_that_dies_fails_only_its_own_item(on_ray):
    if on_ray:
        pytest.importorskip("ray")
    found = dict(
        as_finished(
            lambda number: 6 // number if number < 9 else os._exit(1), [9, 0, 2], Workers(2, on_ray)
        )
    )
    assert (type(found[0]), type(found[1]), found[2]) == (TrainingError, ZeroDivisionError, 3)


@pytest.mark.slow
def test_rays_memory_monitor_fails_one_item(monkeypatch):
    ray = pytest.importorskip("ray")

    def replies(pool, submit, positions):
        for position in positions:
            if position == 0:
                raise ray.exceptions.OutOfMemoryError("Staged.")
            yield position, "done", ""

    monkeypatch.setattr("pateraser_fl.federation.runtimes.ray_session.ray_session", nullcontext)
    monkeypatch.setattr(ray, "remote", Mock())
    monkeypatch.setattr(ray, "kill", Mock())
    monkeypatch.setattr(ray.util.ActorPool, "map_unordered", replies)
    found = dict(as_finished(abs, [0, 1], Workers(2, True)))
    assert (type(found[0]), found[1]) == (TrainingError, "done")


BUSY = """
import time
from simulations.experiment.jobs import parallel_map
from simulations.options.shared import Workers
parallel_map(time.sleep, [0, 600, 600], Workers(2), lambda _: print(flush=True))
"""


@pytest.mark.slow
def test_workers_end_with_a_command_that_is_terminated():
    with subprocess.Popen([sys.executable, "-c", BUSY], stdout=subprocess.PIPE) as command:
        command.stdout.readline()
        workers = descendants([command.pid])
        command.terminate()
    wait_while(lambda: any(map(is_alive, workers)), 60)
    left = list(filter(is_alive, workers))
    kill(left)
    assert len(workers) >= 2 and not left
