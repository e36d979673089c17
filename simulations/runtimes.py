"""Where a simulation's clients run."""

from collections.abc import Iterator
from contextlib import contextmanager

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.in_process import InProcessRuntime
from pateraser_fl.settings import Settings

RUNTIMES = ("in-process",)


@contextmanager
def open_federation(cohort: Cohort, settings: Settings, runtime: str = "in-process") -> Iterator[Federation]:
    """A federation that is set up but not trained, with all that it started stopped on leaving."""
    if runtime not in RUNTIMES:
        raise InputError(f"There is no runtime {runtime!r}; {suggest(runtime, RUNTIMES)}")
    with Federation.create(cohort, settings, runtime=InProcessRuntime()) as federation:
        yield federation
