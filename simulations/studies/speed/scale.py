"""Time and peak memory for more rows and for more sites. Each size runs in a process of its own."""

import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from pateraser_fl import Schema, Settings, StoredFederation, TrainingError
from pateraser_fl.cli.shell import warn
from pateraser_fl.settings_file import settings_toml
from simulations.studies.published import SHARDS
from simulations.studies.speed.timing import (
    HEART_SHAPE,
    Job,
    Ratio,
    Workload,
    generated_table,
    medians,
    seconds,
)

_COLUMNS = [f"x{number}" for number in range(HEART_SHAPE[1])]
_FEW_SITES = 20
_PATIENTS_A_SITE = 50


def ten_times_the_rows(work: Workload) -> Iterator[Ratio]:
    """Setting up, training and erasing a patient. The peak includes the input and the interpreter."""
    rows = 10 * work.scale_rows
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        small, _ = pool.submit(_cost, work.scale_rows, work.repeats).result()
        large, peak = pool.submit(_cost, rows, work.repeats).result()
    yield Ratio("scale_time", f"time for {rows:,} synthetic rows / for a tenth", large, small)
    if peak:
        matrix = 8 * rows * len(_COLUMNS)
        yield Ratio(
            "scale_memory", "peak memory for them / their float64 matrix", peak, matrix, "bytes"
        )


def _cost(n_rows: int, repeats: int) -> tuple[float, int | None]:
    """The median seconds after a warm-up, and the process's peak memory."""
    work = Workload(generated_table(n_rows), Path())

    def job() -> None:
        with work.trained() as federation:
            shard = federation.open_site(federation.sites[0]).shard(0)
            federation.erase(shard.rows.ids[0])

    with threadpool_limits(1):
        job()
        times = [seconds(job) for _ in range(min(repeats, 3))]
    return median(times), _peak_memory(os.getpid())


def _peak_memory(process: int) -> int | None:
    """The most bytes that a running process has had resident. Only Linux tells it."""
    with suppress(OSError):
        found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())
        if found:
            return 1024 * int(found[1])
    return None


def many_sites_against_few(work: Workload) -> Iterator[Ratio]:
    """What a user waits for: `pateraser erase` from the shell. Each turn starts Python twice."""
    many = _erase_command(work.scratch / "many", work.sites)
    few = _erase_command(work.scratch / "few", _FEW_SITES)
    times = medians(many, few, min(work.repeats, 5))
    yield Ratio(
        "erase_command",
        f"pateraser erase SITE:ID at {work.sites:,} sites / at {_FEW_SITES}",
        *times,
    )


def _erase_command(folder: Path, n_sites: int) -> Job:
    cohort = generated_table(n_sites * _PATIENTS_A_SITE)
    names = np.array([f"site-{number}" for number in range(n_sites)], object)
    cohort = replace(cohort, sites=np.resize(names, len(cohort)))
    StoredFederation.init(folder, cohort).close()
    patients = map("{}:{}".format, cohort.sites, cohort.ids)
    command = [sys.executable, "-m", "pateraser_fl.cli.main", "erase", str(folder), "--row-numbers"]
    return lambda: subprocess.run([*command, next(patients)], check=True, capture_output=True)


class TimedRun(NamedTuple):
    """One whole `simulations.run`: its time, its peak memory, its median erasure and its model's digest."""

    seconds: float
    peak: int | None
    erasure_seconds: float
    digest: str


def more_sites_on_ray(work: Workload) -> Iterator[Ratio]:
    """`simulations.run` on two Ray nodes on loopback, once with many sites' files and once with two."""
    if find_spec("ray") is None:
        warn(['Nothing is measured on Ray, which is not installed; pip install ".[ray]".'])
        return
    from pateraser_fl.federation.runtimes.ray_session import loopback_cluster

    with loopback_cluster(nodes=2):
        files, settings = write_sites(work.scratch, work.cluster_sites, work.site_rows)
        local = timed_run(files[:2], settings, "in-process")
        few = timed_run(files[:2], settings, "ray")
        many = timed_run(files, settings, "ray")
    if few.digest != local.digest:
        raise TrainingError("Ray gave another model than one process; please report this.")
    title = f"on Ray, time for {len(files) * work.site_rows:,} synthetic rows / for {2 * work.site_rows:,}"
    yield Ratio("cluster_time", title, many.seconds, few.seconds)
    if many.peak and few.peak:
        yield Ratio(
            "cluster_memory", "the same, the command's peak memory", many.peak, few.peak, "bytes"
        )
    yield Ratio(
        "cluster_erasure", "the same, one erasure", many.erasure_seconds, few.erasure_seconds
    )


def write_sites(folder: Path, n_sites: int, n_rows: int) -> tuple[list[Path], Path]:
    """Each site's CSV file, and the settings that read them.

    The rows are one-digit answers, like a survey's, with about one positive in ten.
    """
    files = [folder / f"site-{number}.csv" for number in range(n_sites)]
    for number, path in enumerate(files):
        random = np.random.default_rng(number)
        answers = random.integers(0, 10, (n_rows, len(_COLUMNS)), np.uint8)
        risk = answers[:, :3].mean(axis=1)
        labels = risk + random.logistic(size=n_rows) > 7.5
        header = ",".join([*_COLUMNS, "y"])
        np.savetxt(path, np.column_stack([answers, labels]), "%d", ",", header=header, comments="")
    schema = Schema.of_numbers(_COLUMNS, ("0", "1"), label="y")
    settings = folder / "settings.toml"
    settings.write_text(settings_toml(Settings(schema, shards_per_site=SHARDS)), encoding="utf-8")
    return files, settings


def timed_run(files: list[Path], settings: Path, runtime: str) -> TimedRun:
    """Read, train and erase 20 patients. The command exits with an error unless it equals retraining."""
    flags = ["--settings", settings, "--runtime", runtime, "--erase-random", 20, "--json"]
    words = [sys.executable, "-m", "simulations.run", "--data", *files, *flags]
    peak = None
    started = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(list(map(str, words)), stdout=output) as command:
            while command.poll() is None:
                peak = _peak_memory(command.pid) or peak
                time.sleep(0.05)
        elapsed = time.perf_counter() - started
        if command.returncode:
            raise TrainingError(f"The run of {len(files)} sites failed; see its message above.")
        output.seek(0)
        result = json.load(output)
    erasure = median(erasure["seconds"] for erasure in result["erasures"])
    return TimedRun(elapsed, peak, erasure, result["model_sha256"])
