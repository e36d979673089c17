"""Flower's own simulation engine: the `ClientApp` runs in Ray workers, on this machine or on a cluster."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from pateraser_fl.errors import InputError, TrainingError
from pateraser_fl.federation.client import client_app
from pateraser_fl.federation.link import Link
from pateraser_fl.federation.messages import IDENTIFY, Header
from pateraser_fl.federation.runtimes.flower_internals import run_id_restored
from pateraser_fl.federation.site import Site, SiteOpener
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.methods.registry import is_researchers

_POLL_SECONDS = 0.1


def require_ray() -> None:
    """Raise `InputError` unless Ray is installed."""
    if find_spec("ray") is None:
        raise InputError('Ray is not installed; in the project\'s folder, run pip install ".[ray]"')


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
        from pateraser_fl.federation.runtimes.ray_session import ray_session
        from pateraser_fl.federation.runtimes.ray_stores import lent_to_ray

        if open_site.stores.on_disk:
            raise InputError("Ray runs federations that are held in memory; leave out the stores.")
        self.close()
        with ExitStack() as stack:
            flower_log = logging.getLogger("flwr")
            stack.callback(flower_log.setLevel, flower_log.level)
            flower_log.setLevel(logging.ERROR)
            stack.enter_context(run_id_restored())
            engine = _Engine(self.timeout)
            stack.enter_context(ray_session(before_shutdown=engine.stop))
            stores = stack.enter_context(lent_to_ray(open_site.stores))
            link = engine.start(
                _client(replace(open_site, stores=stores), list(shards)), len(shards)
            )
            self._started = stack.pop_all()
        # Unless closed, Flower's threads would keep Python from exiting, and `atexit` runs only after them.
        threading._register_atexit(self.close)  # type: ignore[attr-defined]
        return link

    def close(self) -> None:
        """End the engine, and take the rows back from Ray."""
        self._started.close()


def _client(open_site: SiteOpener, shards: list[ShardId]) -> ClientApp:
    def open_node(context: Context) -> tuple[Site, int]:
        shard = shards[int(context.node_config["partition-id"])]
        return open_site(shard.site), shard.number

    return client_app(open_node, tracebacks=is_researchers(open_site.settings.method))


class _Engine:
    """`run_simulation` in a thread, with a `ServerApp` that lends its grid to the caller until `stop`."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._grid: Future[Grid] = Future()
        self._ended: Future[None] = Future()
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, client: ClientApp, n_nodes: int) -> Link:
        self._thread = threading.Thread(target=self._simulate, args=(client, n_nodes), daemon=True)
        self._thread.start()
        while not self._grid.done() or len(list(self._grid.result().get_node_ids())) < n_nodes:
            self._pause()
        return Link(self._grid.result(), self._identify(self._grid.result()), self._timeout)

    def stop(self) -> None:
        self._stopping.set()
        if self._thread is not None:
            # Longer only if a shard is still training; Ray's end stops that.
            self._thread.join(timeout=10)

    def _simulate(self, client: ClientApp, n_nodes: int) -> None:
        from flwr.simulation import run_simulation

        server = ServerApp()

        @server.main()
        def lend_grid(grid: Grid, context: Context) -> None:
            self._grid.set_result(grid)
            self._stopping.wait()

        try:
            one_core = {"num_cpus": 1, "num_gpus": 0}
            run_simulation(
                server, client, n_nodes, backend_config={"client_resources": {**one_core}}
            )
        except Exception as error:
            self._ended.set_exception(error)

    def _identify(self, grid: Grid) -> dict[ShardId, int]:
        """Node ids are random, so each node is asked which shard it is."""
        questions = [Message(RecordDict(), node, IDENTIFY) for node in grid.get_node_ids()]
        unanswered = set(grid.push_messages(questions))
        nodes = {}
        while unanswered:
            self._pause()
            for reply in grid.pull_messages(unanswered):
                if reply.has_error():
                    raise TrainingError(f"A Ray worker cannot run the client: {reply.error.reason}")
                unanswered.discard(reply.metadata.reply_to_message_id)
                nodes[Header.of(reply).shard] = reply.metadata.src_node_id
        return dict(sorted(nodes.items()))

    def _pause(self) -> None:
        if self._ended.done():
            raise TrainingError("Flower's simulation engine stopped; see its log above.")
        if time.monotonic() > self._deadline:
            raise TrainingError(
                f"Ray gave no workers in {self._timeout:g} s; check that it has free CPUs."
            )
        time.sleep(_POLL_SECONDS)
