"""Measure speed and scale. Run it on a machine that is doing nothing else."""

import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest.mock import patch

from threadpoolctl import threadpool_limits

from pateraser_fl.cli.options import list_option, options_class, switch
from pateraser_fl.cli.shell import progress, warn
from pateraser_fl.errors import InputError, suggest
from simulations.cohorts.datasets import DATA_VARIABLE, find_table, load_dataset
from simulations.options.shared import DataDirOptions, JsonOptions
from simulations.report.output import show
from simulations.report.studies.measurements import speed_report
from simulations.studies.speed import ratios, scale, training, unlearning
from simulations.studies.speed.timing import HEART_SHAPE, Ratio, Workload, generated_table

MEASUREMENTS: dict[str, Callable[[Workload], Iterator[Ratio]]] = {
    "erasure": ratios.erasure_against_retraining,
    "shard": ratios.shard_against_product,
    "nca": ratios.erasure_against_nca,
    "cores": ratios.two_cores_against_one,
    "batch": ratios.batch_against_training,
    "evaluation": ratios.evaluation_against_faiss,
    "scale": scale.ten_times_the_rows,
    "cluster": scale.more_sites_on_ray,
    "shards": ratios.many_shards_against_few,
    "stored": ratios.stored_against_memory,
    "command": scale.many_sites_against_few,
    "peers": unlearning.erasure_against_peers,
    "cnn": training.fedavg_against_loop,
    "jobs": unlearning.two_jobs_against_one,
}
_QUICK: dict[str, Any] = {
    "repeats": 2,
    "queries": 2_000,
    "nca_rows": 500,
    "scale_rows": 25_000,
    "images": 1_000,
    "sites": 40,
    "site_rows": 20_000,
    "cluster_sites": 4,
    "comparison": {"methods": "exact,fedavg,puf", "withdraw": "county", "seeds": 2},
}
_STROKE = "stroke-by-country"


@options_class
class _Options(JsonOptions, DataDirOptions):
    only: tuple[str, ...] = list_option(f"some of {', '.join(MEASUREMENTS)}", "A,B", action="store")
    quick: bool = switch("fewer repeats and smaller sizes")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    return _Options.run_command("python -m simulations.benchmark", __doc__, _run, argv)


def _run(options: _Options) -> int:
    names = options.only or list(MEASUREMENTS)
    for name in names:
        if name not in MEASUREMENTS:
            raise InputError(f"There is no measurement {name!r}; {suggest(name, MEASUREMENTS)}")
    if options.data_dir or find_table("heart"):
        table = "heart"
        cohort = load_dataset("heart", options.data_dir).cohort
    else:
        warn(
            [
                f"Timing synthetic rows of the heart table's shape; set {DATA_VARIABLE} for the table itself."
            ]
        )
        table = "synthetic"
        cohort = generated_table(HEART_SHAPE[0])
    sizes = _QUICK if options.quick else {}
    if find_table(_STROKE, options.data_dir):
        sizes = sizes | {"hospitals": {"dataset": _STROKE, "data_dir": options.data_dir}}

    measured: list[Ratio] = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.dict(
            os.environ, PATERASER_STATE=scratch
        ),  # or each folder would leave a file in the user's
        threadpool_limits(1),
        progress("Measuring", len(names)) as advance,
    ):
        for name in names:
            measured += MEASUREMENTS[name](
                Workload(cohort, Path(tempfile.mkdtemp(dir=scratch)), **sizes)
            )
            advance(1)
    machine = f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    json = {
        "table": table,
        "quick": options.quick,
        "machine": machine,
        "ratios": [asdict(ratio) | {"ratio": ratio.value} for ratio in measured],
    }
    show(options, speed_report(measured, table, machine), json)
    return 0


if __name__ == "__main__":
    sys.exit(main())
