"""Independent tasks in several processes: joblib's on this machine, or Ray's actors."""

import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import cloudpickle
import psutil

from pateraser_fl import InputError, TrainingError
from pateraser_fl.children import is_alive, wait_while
from simulations.options.shared import Workers

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Reply: TypeAlias = tuple[int, Any, str]
"""An item's position, its result or the exception that it raised, and what was printed meanwhile."""


def parallel_map(
    function: Callable[[_Item], _Result],
    items: Sequence[_Item],
    workers: Workers,
    advance: Callable[[int], None] | None = None,
) -> list[_Result]:
    """The function's result for each item, in their order. `advance` is called as each one finishes.

    >>> parallel_map(abs, [-1, -2], Workers(1))
    [1, 2]
    """
    results = {}
    with closing(as_finished(function, items, workers)) as finished:
        for position, result in finished:
            if isinstance(result, Exception):
                raise result
            results[position] = result
            if advance:
                advance(1)
    return [results[position] for position in range(len(items))]


def as_finished(
    function: Callable[[_Item], _Result],
    items: Sequence[_Item],
    workers: Workers,
) -> Generator[tuple[int, _Result | Exception], None, None]:
    """Yield each item's position with its result, or with the exception that ended it in a worker.

    Each worker gets one copy of the function, which may therefore keep what the items share. What it prints
    goes to standard error. Closing the generator ends the workers.
    """
    if not items or (min(workers.count, len(items)) == 1 and not workers.on_ray):
        yield from enumerate(map(function, items))
        return
    try:
        worker = _Worker(cloudpickle.dumps((function, items)))
    except Exception as error:
        raise InputError(
            f"Your method or measure cannot go to a worker ({error}); leave --jobs out."
        ) from None
    run = _on_ray if workers.on_ray else _on_joblib
    waiting = list(range(len(items)))
    suspects = 0
    while waiting:
        # A dying worker ends the whole pool. To find the cause, each item that was under way then runs alone.
        alone = suspects > 0
        suspects -= 1
        positions = waiting[:1] if alone else list(waiting)
        try:
            with closing(run(worker, positions, workers.count)) as replies:
                for position, result, printed in replies:
                    waiting.remove(position)
                    sys.stderr.write(printed)
                    yield position, result
        except BrokenExecutor:
            if alone:
                yield (
                    waiting.pop(0),
                    TrainingError("Its worker process died, perhaps out of memory."),
                )
            else:
                suspects = workers.count


@dataclass(repr=False)
class _Worker:
    """The function and the items. cloudpickle also takes the classes and functions of a notebook."""

    pickled: bytes

    @cached_property
    def _job(self) -> Any:
        return cloudpickle.loads(self.pickled)

    def __call__(self, position: int) -> _Reply:
        # No terminal, so the worker draws no progress bar over the command's.
        printed = io.StringIO()
        with redirect_stdout(printed), redirect_stderr(printed):
            function, items = self._job
            try:
                result = function(items[position])
            except Exception as error:
                result = error
        return position, result, printed.getvalue()


_installed: _Worker
"""In a worker process: its copy."""


def _install(worker: _Worker, command: int) -> None:
    """Set up a worker process. It leaves Ctrl-C to the command, which then ends it."""
    global _installed
    _installed = worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(psutil.Process(command),), daemon=True).start()


def _end_with(command: psutil.Process) -> None:
    """A command that is terminated or killed has no chance to end its workers."""
    wait_while(lambda: is_alive(command))
    os._exit(1)


def _work(position: int) -> _Reply:
    return _installed(position)


def _on_joblib(worker: _Worker, positions: list[int], count: int) -> Generator[_Reply, None, None]:
    """joblib replaces a process that has grown by 300 MB, and its initializer sets up the new one too."""
    from joblib import Parallel, delayed, parallel_config
    from joblib.externals.loky import get_reusable_executor

    given = (worker, os.getpid())
    with parallel_config("loky", inner_max_num_threads=1, initializer=_install, initargs=given):
        parallel = Parallel(count, return_as="generator_unordered", batch_size=1)
    with warnings.catch_warnings():
        # Of a replaced process, and of cancelled tasks.
        warnings.filterwarnings("ignore", module="joblib")
        try:
            yield from parallel(map(delayed(_work), positions))
        finally:
            # Idle processes would keep the patients' rows.
            get_reusable_executor(reuse=True).shutdown()


def _on_ray(worker: _Worker, positions: list[int], count: int) -> Generator[_Reply, None, None]:
    """Start Ray, or join the cluster that `RAY_ADDRESS` names."""
    import ray

    from pateraser_fl.federation.runtimes.ray_session import ray_session

    # It reserves no CPU: an actor beyond the cluster's cores would wait for ever.
    actor_class = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_Worker)
    with ray_session():
        actors = [actor_class.remote(worker.pickled) for _ in range(count)]
        pool = ray.util.ActorPool(actors)
        try:
            yield from pool.map_unordered(
                lambda actor, position: actor.__call__.remote(position), positions
            )
        except ray.exceptions.RayError:  # the worker returns the function's own errors
            raise BrokenExecutor from None
        finally:
            for actor in actors:  # a Ray that the user started runs on
                ray.kill(actor)
