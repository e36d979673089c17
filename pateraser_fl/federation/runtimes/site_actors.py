"""A Ray actor for each site, as the coordinator's process reaches them: by messages, and by calls."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import ray
from flwr.app import Message
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import fold
from pateraser_fl.errors import InputError
from pateraser_fl.federation.link import Link
from pateraser_fl.federation.runtimes.in_process import (
    Exchange,
    ExchangeGrid,
    numbered_nodes,
    to_bytes,
)
from pateraser_fl.federation.runtimes.ray_session import WorkerLostError, fetched
from pateraser_fl.federation.runtimes.site_host import NeedsOneTableError, SiteFile, SiteHost
from pateraser_fl.federation.site import SiteOpener
from pateraser_fl.learning.scaling import Scale, coarse_scale
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import new_ticket
from pateraser_fl.storage.stores import SiteStore

_BYTES_AN_ACTOR = 200e6
"""An actor is a Python process with Flower, NumPy and pandas, before it holds any row."""


@dataclass(eq=False)
class SiteActor:
    """One `SiteHost`. Ray never restarts it, since it would not know who has been erased.

    Attributes:
        timeout: the seconds after which a call is given up, and the actor with it.
        loaded: what it told of its file, once it has read it.
        lost: a call has found it dead or frozen.
        remembers: the method has kept something there, which the file cannot give back.
    """

    file: SiteFile
    handle: Any
    timeout: float
    loaded: Any = None
    lost: bool = False
    remembers: bool = False

    def start(self, method: str, *arguments: Any) -> Callable[[], Any]:
        """Call the host's method. Returns what waits for the result."""
        reference = getattr(self.handle, method).remote(*arguments)

        def result() -> Any:
            if not self.lost:
                with suppress(WorkerLostError):
                    return fetched(reference, self.timeout)
                self.end()
            raise WorkerLostError(
                f"The Ray actor that held {self.file.path.name} is lost: its machine is down or out of "
                f"memory, or it gave no answer in {self.timeout:g} s."
            )

        return result

    def drop(self, copy: str) -> None:
        """Free one federation's copy of the rows."""
        with suppress(WorkerLostError):
            self.start("drop", copy)()

    def end(self) -> None:
        """End the actor's process."""
        self.lost = True
        ray.kill(self.handle)

    def successor(self) -> "SiteActor":
        """End this actor, and start another for its file."""
        self.end()
        (actor,) = start_actors([self.file], self.timeout)
        actor.loaded = self.loaded
        return actor


def start_actors(files: Sequence[SiteFile], timeout: float) -> list[SiteActor]:
    """An actor for each file, on a machine that has it: of those, the one with the fewest actors a core."""
    nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    memory = sum(resources.get("memory", 0) for resources in nodes.values())
    needed = len(files) * _BYTES_AN_ACTOR
    if needed > memory:
        raise NeedsOneTableError(
            f"{len(files):,} site actors need about {needed / 1e9:.0f} GB of memory, "
            f"and Ray has {memory / 1e9:.0f}"
        )
    paths = [file.folder / file.path for file in files]
    look = ray.remote(lambda: [Path.is_file(path) for path in paths])
    looking = [look.options(**_on(node)).remote() for node in nodes]
    has_file = dict(zip(nodes, fetched(looking, timeout), strict=True))
    actors = []
    placed = Counter[str]()
    host = ray.remote(SiteHost)
    for at, file in enumerate(files):
        able = [node for node in nodes if has_file[node][at]]
        if not able:
            raise InputError(f"No machine of Ray's has the file {file.path}; check the path.")
        node = min(able, key=lambda one: (placed[one] + 1) / (nodes[one].get("CPU") or 1e-9))
        placed[node] += 1
        actors.append(SiteActor(file, host.options(**_on(node)).remote(), timeout))
    return actors


def pooled_scale(actors: list[SiteActor], schema: Schema) -> Scale:
    """The scale of all the actors' files, from a summary of each."""
    answers = _in_turns(actor.start("summarise", actor.file, schema) for actor in actors)
    summaries, outcome_counts = zip(*answers, strict=True)
    return coarse_scale(summaries, np.sum(outcome_counts, axis=0), schema.binary)


def _in_turns(calls: Iterable[Callable[[], Any]]) -> Iterator[Any]:
    """The results of `SiteActor.start` calls, in order.

    No more run at once than there are cores, which bounds the memory that reading and searching take.
    """
    running: deque[Callable[[], Any]] = deque()
    cores = ray.cluster_resources().get("CPU", 1)
    for call in calls:
        running.append(call)
        if len(running) >= cores:
            yield running.popleft()()
    while running:
        yield running.popleft()()


@dataclass(eq=False)
class SiteActors:
    """One federation's copy of the rows at each actor, by site. It is that federation's `Runtime`."""

    copy: str = field(default_factory=new_ticket)
    by_site: dict[str, SiteActor] = field(default_factory=dict)

    def load(self, stores: Mapping[SiteActor, SiteStore], settings: Settings) -> None:
        """Have each actor fill that store from its file, and enter it in `by_site`."""
        calls = (
            actor.start("load", self.copy, actor.file, settings, store, actor.loaded)
            for actor, store in stores.items()
        )
        names = set()
        for actor, loaded in zip(stores, _in_turns(calls), strict=True):
            if fold(loaded.name) in names:
                raise NeedsOneTableError(f"site {loaded.name} has rows in several files")
            names.add(fold(loaded.name))
            actor.loaded = loaded
            self.by_site[loaded.name] = actor

    def at(self, site: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(site, *arguments)`, run in that site's actor."""
        return self.by_site[site].start("apply", self.copy, function, *arguments)()

    def each(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        """The same for every site, in the order of `by_site`."""
        actors = self.by_site.values()
        return _in_turns(actor.start("apply", self.copy, function, *arguments) for actor in actors)

    def in_a_worker(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(self, *arguments)` in a Ray worker, so that the rows that it fetches never come here."""
        return fetched(ray.remote(num_cpus=0, max_retries=0)(function).remote(self, *arguments))

    def connect(self, open_site: SiteOpener, shards: Sequence[ShardId]) -> Link:
        """See `Runtime.connect`."""
        return _ActorGrid(numbered_nodes(shards), self).link()

    def close(self) -> None:
        """Free this copy's rows."""
        for actor in self.by_site.values():
            actor.drop(self.copy)


class _ActorGrid(ExchangeGrid):
    """A lost actor's shards give no reply, so their tickets stay pending."""

    def __init__(self, shards: dict[int, ShardId], actors: SiteActors) -> None:
        super().__init__(shards)
        self._actors = actors

    def _exchanged(self, messages: list[Message]) -> list[Exchange]:
        started = []
        exchanges = []
        for message in messages:
            shard = self._shards[message.metadata.dst_node_id]
            sent = to_bytes(message)
            actor = self._actors.by_site[shard.site]
            result = actor.start("deliver", self._actors.copy, shard.number, sent)
            started.append((shard, sent, actor, result))
        for shard, sent, actor, result in started:
            received = None
            with suppress(WorkerLostError):
                received, remembers = result()
                actor.remembers |= remembers
            exchanges.append(Exchange(shard, sent, received))
        return exchanges


def _on(node: str) -> dict[str, Any]:
    """No CPU is reserved: an actor beyond the cluster's cores would wait for ever."""
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}
