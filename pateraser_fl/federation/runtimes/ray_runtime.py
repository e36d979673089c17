"""Flower's own simulation engine: the `ClientApp` runs in Ray workers, on this machine or on a cluster."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from importlib.util import find_spec

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid

from pateraser_fl.errors import InputError, TrainingError
from pateraser_fl.federation.client import client_app
from pateraser_fl.federation.link import Link
from pateraser_fl.federation.messages import IDENTIFY
from pateraser_fl.federation.runtimes.flower_internals import run_id_restored
from pateraser_fl.federation.runtimes.supernodes import Config, server_app
from pateraser_fl.federation.site import Site, SiteOpener
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.methods.registry import is_researchers

_POLL_SECONDS = 0.1


def require_ray() -> None:
    """Raise `InputError` unless Ray is installed."""
    if find_spec("ray") is None:
        raise InputError('Ray is not installed; in the project\'s folder, run pip install ".[ray]"')


def open_simulated_node(context: Context) -> tuple[Site, int]:
    """What `client_app` needs on a node of a `GridRuntime`."""
    from pateraser_fl.federation.runtimes.ray_stores import lent_site

    return lent_site(context.run_id, context.node_id)


@dataclass(eq=False)
class GridRuntime:
    """The nodes of a simulation that Flower has started, as `flwr run` does. Each shard takes one.

    Args:
        grid: the one that the `ServerApp` was given.
        timeout: how many seconds the start, and each round, may take.
        engine: the thread in which Flower runs them.
    """

    grid: Grid
    timeout: float = 3600.0
    engine: threading.Thread = field(default_factory=threading.main_thread)
    _lent: ExitStack = field(default_factory=ExitStack)

    def count_nodes(self) -> int:
        """How many nodes there are. Flower starts the `ServerApp` first, then registers them, then Ray."""
        import ray

        _wait_until(ray.is_initialized, self.timeout, self.engine)
        return len(list(self.grid.get_node_ids()))

    def connect(self, open_site: SiteOpener, shards: Sequence[ShardId]) -> Link:
        """Lend the stores to Ray, and wait until each node has answered."""
        from pateraser_fl.federation.runtimes.ray_stores import lent_to_ray

        grid = self.grid
        _wait_until(lambda: self.count_nodes() >= len(shards), self.timeout, self.engine)
        by_node = dict(zip(grid.get_node_ids(), shards, strict=False))
        self._lent.enter_context(lent_to_ray(open_site, by_node, grid.run.run_id))
        unanswered = set(
            grid.push_messages([Message(RecordDict(), node, IDENTIFY) for node in by_node])
        )

        def all_answered() -> bool:
            for reply in grid.pull_messages(unanswered):
                if reply.has_error():
                    raise TrainingError(f"A Ray worker cannot run the client: {reply.error.reason}")
                unanswered.discard(reply.metadata.reply_to_message_id)
            return not unanswered

        _wait_until(all_answered, self.timeout, self.engine)
        return Link(grid, dict(zip(shards, by_node, strict=True)), self.timeout)

    def close(self) -> None:
        """Take the rows back from Ray."""
        self._lent.close()


class RayRuntime:
    """Starts Ray with the first round, or joins the cluster that `RAY_ADDRESS` names, until `close`.

    One actor holds all rows, and a worker fetches one shard for each message, so the machines need no shared
    folder. Flower's engine starts a worker on every CPU of a cluster, and keeps at most 32 busy at once (on a
    machine of under 28 cores, four more than it has). It restarts when a site joins or withdraws. One
    federation at a time can use Ray in a process, and its stores must be in memory.

    Args:
        timeout: how many seconds the start, and each round, may take.

    Example:
        with Federation.create(cohort, settings, runtime=RayRuntime()) as federation:
            federation.train()
    """

    def __init__(self, timeout: float = 3600.0) -> None:
        require_ray()
        self.timeout = timeout
        self._started = ExitStack()

    def connect(self, open_site: SiteOpener, shards: Sequence[ShardId]) -> Link:
        """Flower fixes the number of nodes at the start, so a change of sites starts the engine anew."""
        from flwr.simulation import run_simulation

        from pateraser_fl.federation.runtimes.ray_session import ray_session

        if open_site.stores.on_disk:
            raise InputError("Ray runs federations that are held in memory; leave out the stores.")
        self.close()

        # Flower's engine runs in a thread, with a `ServerApp` that only lends its grid.
        grid: Future[Grid] = Future()
        stopping = threading.Event()

        def lend_grid(config: Config, given: Grid) -> None:
            grid.set_result(given)
            stopping.wait()

        def stop() -> None:
            stopping.set()
            if engine.is_alive():
                # Longer only if a shard is still training; Ray's end stops that.
                engine.join(timeout=10)

        tracebacks = is_researchers(open_site.settings.method)
        client = client_app(open_simulated_node, tracebacks=tracebacks)
        engine = threading.Thread(
            target=run_simulation,
            args=(server_app(lend_grid), client, len(shards)),
            kwargs={"backend_config": {"client_resources": {"num_cpus": 1, "num_gpus": 0}}},
            daemon=True,
        )
        with ExitStack() as stack:
            flower_log = logging.getLogger("flwr")
            stack.callback(flower_log.setLevel, flower_log.level)
            flower_log.setLevel(logging.ERROR)
            stack.enter_context(run_id_restored())
            stack.enter_context(ray_session(before_shutdown=stop))
            engine.start()
            _wait_until(grid.done, self.timeout, engine)
            nodes = stack.enter_context(closing(GridRuntime(grid.result(), self.timeout, engine)))
            link = nodes.connect(open_site, shards)
            self._started = stack.pop_all()
        # Unless closed, Flower's threads would keep Python from exiting, and `atexit` runs only after them.
        threading._register_atexit(self.close)  # type: ignore[attr-defined]
        return link

    def close(self) -> None:
        """End the engine, and take the rows back from Ray."""
        self._started.close()


def _wait_until(ready: Callable[[], bool], seconds: float, engine: threading.Thread) -> None:
    deadline = time.monotonic() + seconds
    while not ready():
        if not engine.is_alive():
            raise TrainingError("Flower's simulation engine stopped; see its log above.")
        if time.monotonic() > deadline:
            raise TrainingError(
                f"Ray gave no workers in {seconds:g} s; check that it has free CPUs."
            )
        time.sleep(_POLL_SECONDS)
