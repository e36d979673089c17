"""The sites' stores while Ray runs. One actor keeps them, and a worker fetches only what it asks for.

So no rows travel with the `ClientApp`, and the machines of a cluster need no shared folder.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, cast

import ray

from pateraser_fl.federation.runtimes.ray_session import WorkerLostError, fetched
from pateraser_fl.storage.stores import SiteStore, Stores


@contextmanager
def lent_to_ray(stores: Stores) -> Iterator[Stores]:
    """Move the sites' stores to an actor, and back on leaving. Yields stores that hold only the way there."""
    keeper = ray.remote(num_cpus=0)(_Keeper).remote(stores.sites)
    remote = Stores()
    remote.sites = {name: cast(SiteStore, _RemoteStore(keeper, name)) for name in stores.sites}
    stores.sites = dict(remote.sites)
    try:
        yield remote
    finally:
        with suppress(WorkerLostError):  # if Ray has died, so have the rows
            for name, store in stores.sites.items():
                if isinstance(store, _RemoteStore):
                    stores.sites[name] = fetched(keeper.hand_back.remote(name))


class _Keeper:
    def __init__(self, sites: dict[str, SiteStore]) -> None:
        self._sites = sites

    def call(self, site: str, method: str, *args: Any, **options: Any) -> Any:
        return getattr(self._sites[site], method)(*args, **options)

    def hand_back(self, site: str) -> SiteStore:
        return self._sites.pop(site)


class _RemoteStore:
    """A `SiteStore` that passes each call on to the keeper."""

    def __init__(self, keeper: Any, site: str) -> None:
        self._keeper = keeper
        self._site = site

    def transaction(self) -> AbstractContextManager[None]:
        return nullcontext()  # as for the store in memory that it stands for

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)
        return partial(self._call, method)

    def _call(self, method: str, *args: Any, **options: Any) -> Any:
        return fetched(self._keeper.call.remote(self._site, method, *args, **options))
