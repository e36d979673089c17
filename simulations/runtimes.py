"""Where a simulation's clients run."""

from collections.abc import Iterator
from contextlib import contextmanager

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.in_process import InProcessRuntime
from pateraser_fl.federation.ray_runtime import RayRuntime
from pateraser_fl.settings import Settings

RUNTIMES = ("in-process", "ray")


@contextmanager
def open_federation(
    cohort: Cohort, settings: Settings, runtime: str = "in-process", *, workers: int | None = None
) -> Iterator[Federation]:
    """A federation that is set up but not trained, with all that it started stopped on leaving.

    Args:
        workers: how many shards may train side by side in process; None for one a core, as on Ray.
    """
    if runtime not in RUNTIMES:
        raise InputError(f"There is no runtime {runtime!r}; {suggest(runtime, RUNTIMES)}")
    chosen = RayRuntime() if runtime == "ray" else InProcessRuntime(workers=workers)
    with Federation.create(cohort, settings, runtime=chosen) as federation:
        yield federation
