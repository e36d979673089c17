"""A Ray actor for each site, as the coordinator's process reaches them: by messages, and by calls."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from flwr.app import Message
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pateraser_fl.errors import InputError, StorageError
from pateraser_fl.federation.link import Link
from pateraser_fl.federation.runtimes.in_process import Exchange, ExchangeGrid, numbered_nodes, to_bytes
from pateraser_fl.federation.runtimes.site_host import NeedsOneTableError, SiteFile, SiteHost
from pateraser_fl.federation.site import SiteOpener
from pateraser_fl.learning.shard import ShardId

_BYTES_AN_ACTOR = 200e6
"""An actor is a Python process with Flower, NumPy and pandas, before it holds any row."""


class ActorLostError(StorageError):
    """A site's actor has died, and its rows with it."""


@dataclass(eq=False)
class SiteActor:
    """One `SiteHost`. Ray never restarts it, since it would not know who has been erased.

    Attributes:
        lost: a call has found it dead.
        remembers: the method has kept something there, which the file cannot give back.
    """

    file: SiteFile
    handle: Any
    lost: bool = False
    remembers: bool = False

    def start(self, method: str, *arguments: Any) -> Callable[[], Any]:
        """Call the host's method. Returns what waits for the result."""
        reference = getattr(self.handle, method).remote(*arguments)

        def result() -> Any:
            try:
                return _fetched(reference)
            except ray.exceptions.RayError:
                self.end()
                raise ActorLostError(
                    f"The Ray actor that held {self.file.path.name} is lost; its machine may be down, or "
                    "out of memory."
                ) from None

        return result

    def end(self) -> None:
        self.lost = True
        ray.kill(self.handle)


def start_actors(files: Sequence[SiteFile]) -> list[SiteActor]:
    """An actor for each file, on a machine that has it: of those, the one with the fewest actors a core."""
    nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    if len(files) * _BYTES_AN_ACTOR > (memory := sum(one.get("memory", 0) for one in nodes.values())):
        raise NeedsOneTableError(
            f"{len(files):,} site actors need about {len(files) * _BYTES_AN_ACTOR / 1e9:.0f} GB of memory, "
            f"and Ray has {memory / 1e9:.0f}"
        )
    paths = [file.folder / file.path for file in files]
    look = ray.remote(lambda: [Path.is_file(path) for path in paths])
    seen = dict(zip(nodes, ray.get([look.options(**_on(node)).remote() for node in nodes]), strict=True))
    actors = []
    placed = Counter[str]()
    host = ray.remote(SiteHost)
    for at, file in enumerate(files):
        if not (able := [node for node in nodes if seen[node][at]]):
            raise InputError(f"No machine of Ray's has the file {file.path}; check the path.")
        node = min(able, key=lambda one: (placed[one] + 1) / (nodes[one].get("CPU") or 1e-9))
        placed[node] += 1
        actors.append(SiteActor(file, host.options(**_on(node)).remote()))
    return actors


def in_turns(calls: Iterable[Callable[[], Any]]) -> Iterator[Any]:
    """The results of `SiteActor.start` calls, in order. The iterable is asked for no more at once than
    there are cores, which bounds the memory that reading and searching take."""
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

    copy: str
    by_site: dict[str, SiteActor] = field(default_factory=dict)

    def at(self, site: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(site, *arguments)`, run in that site's actor."""
        return self.by_site[site].start("apply", self.copy, function, *arguments)()

    def each(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        """The same for every site, in the order of `by_site`."""
        return in_turns(one.start("apply", self.copy, function, *arguments) for one in self.by_site.values())

    def in_a_worker(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(self, *arguments)` in a Ray worker, so that the rows that it fetches never come here."""
        try:
            return _fetched(ray.remote(num_cpus=0, max_retries=0)(function).remote(self, *arguments))
        except ray.exceptions.RayError:
            raise StorageError("A Ray worker died, perhaps out of memory; score fewer queries.") from None

    def connect(self, open_site: SiteOpener, shards: Sequence[ShardId]) -> Link:
        return _ActorGrid(numbered_nodes(shards), self).link()

    def close(self) -> None:
        """Free this copy's rows."""
        for actor in self.by_site.values():
            with suppress(ActorLostError):
                actor.start("drop", self.copy)()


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
            started.append(
                (shard, sent, actor, actor.start("deliver", self._actors.copy, shard.number, sent))
            )
        for shard, sent, actor, result in started:
            received = None
            with suppress(ActorLostError):
                received, remembers = result()
                actor.remembers |= remembers
            exchanges.append(Exchange(shard, sent, received))
        return exchanges


def _on(node: str) -> dict[str, Any]:
    """No CPU is reserved: an actor beyond the cluster's cores would wait for ever."""
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _fetched(reference: Any) -> Any:
    """A call's result, or its own exception. A copy, since Ray's arrays point into memory that it frees."""
    try:
        return deepcopy(ray.get(reference))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
