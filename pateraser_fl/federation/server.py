"""The `ServerApp` of a deployment, and the link to its SuperNodes."""

import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from flwr.app import Context
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from pateraser_fl.federation.client import client_app
from pateraser_fl.federation.runtime import Link
from pateraser_fl.federation.site import Site
from pateraser_fl.learning.method import ShardId

Config: TypeAlias = Mapping[str, Any]


class SuperNodes:
    """The nodes of a run. Each is the shard under whose name the coordinator registered its key.

    So no node can claim another's shard, and an erasure need not ask the others who they are.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def link(
        self, shards: Collection[ShardId], needed: Collection[ShardId], wait: float, timeout: float
    ) -> Link:
        """A link to those `shards` that are online once all the `needed` are, or after `wait` seconds."""
        by_name, deadline = {str(shard): shard for shard in shards}, time.monotonic() + wait
        while True:
            nodes = {by_name[one.name]: one.node_id for one in self._grid.get_nodes() if one.name in by_name}
            if nodes.keys() >= set(needed) or time.monotonic() >= deadline:
                return Link(self._grid, dict(sorted(nodes.items())), timeout)
            time.sleep(0.5)


def server_app(run: Callable[[Config, SuperNodes], None]) -> ServerApp:
    """An app that calls `run` with the run's configuration."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        run(context.run_config, SuperNodes(grid))

    return app


def supernode_app(open_node: Callable[[Config], tuple[Site, int]]) -> ClientApp:
    """The `ClientApp`, told where its store is by the node's own configuration and never by the server."""
    return client_app(lambda context: open_node(context.node_config))
