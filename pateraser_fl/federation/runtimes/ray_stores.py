"""The sites' stores while Ray runs. One actor keeps them, and a worker fetches only what it asks for.

So no rows travel with the `ClientApp`, and the machines of a cluster need no shared folder.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import ray

from pateraser_fl.federation.runtimes.ray_session import WorkerLostError, fetched
from pateraser_fl.federation.site import Site, SiteOpener
from pateraser_fl.learning.shard import ShardId


@contextmanager
def lent_to_ray(open_site: SiteOpener, shards: Mapping[int, ShardId], run: int) -> Iterator[None]:
    """Move the sites' stores to an actor, and back on leaving. `shards` gives each node of that run one."""
    sites: dict[str, Any] = open_site.stores.sites
    actor = ray.remote(num_cpus=0, name=f"stores-{run}")(_Keeper)
    keeper = actor.remote({name: open_site(name) for name in sites}, shards)
    sites |= {name: _RemoteStore(keeper, name) for name in sites}
    try:
        yield
    finally:
        with suppress(WorkerLostError):  # if Ray has died, so have the rows
            for name, store in sites.items():
                if isinstance(store, _RemoteStore):
                    sites[name] = fetched(keeper.hand_back.remote(name))


def lent_site(run: int, node: int) -> tuple[Site, int]:
    """In a worker: the site and the shard's number of that node."""
    keeper = ray.get_actor(f"stores-{run}")
    site, number = fetched(keeper.without_store.remote(node))
    return replace(site, store=_RemoteStore(keeper, site.name)), number


@dataclass(repr=False)  # which Ray would put before each line of its log
class _Keeper:
    sites: dict[str, Any]
    shards: Mapping[int, ShardId]

    def without_store(self, node: int) -> tuple[Site, int]:
        name, number = self.shards[node]
        return replace(self.sites[name], store=None), number

    def call(self, site: str, method: str, *args: Any, **options: Any) -> Any:
        return getattr(self.sites[site].store, method)(*args, **options)

    def hand_back(self, site: str) -> Any:
        return self.sites.pop(site).store


@dataclass(eq=False)
class _RemoteStore:
    """A `SiteStore` that passes each call on to the keeper."""

    _keeper: Any
    _site: str
    transaction = nullcontext  # as for the store in memory that it stands for

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)
        return partial(self._call, method)

    def _call(self, method: str, *args: Any, **options: Any) -> Any:
        return fetched(self._keeper.call.remote(self._site, method, *args, **options))
