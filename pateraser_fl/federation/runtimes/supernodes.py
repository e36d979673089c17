"""The `ServerApp` of a deployment, and the link to its SuperNodes."""

import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from pateraser_fl.federation.link import Link
from pateraser_fl.learning.shard import ShardId

Config: TypeAlias = Mapping[str, Any]

SHORTEST_TIMEOUT = 20
"""Seconds. Node and server each poll every 3 s, and a node starts a new Python process for each message."""


class SuperNodes:
    """The nodes of a run's `grid`. Each is the shard under whose name the coordinator registered its key.

    So no node can claim another's shard, and an erasure need not ask the others who they are.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def link(
        self,
        shards: Collection[ShardId],
        needed: Collection[ShardId],
        wait: float,
        timeout: float,
    ) -> Link:
        """A link to those `shards` that are online once all the `needed` are, or after `wait` seconds.

        Each round on it waits `timeout` seconds for its replies.
        """
        by_name = {str(shard): shard for shard in shards}
        deadline = time.monotonic() + wait
        while True:
            online = [node for node in self._grid.get_nodes() if node.name in by_name]
            nodes = {by_name[node.name]: node.node_id for node in online}
            if nodes.keys() >= set(needed) or time.monotonic() >= deadline:
                return Link(self._grid, dict(sorted(nodes.items())), max(timeout, SHORTEST_TIMEOUT))
            time.sleep(0.5)


def server_app(run: Callable[[Config, SuperNodes], None]) -> ServerApp:
    """An app that calls `run` with the run's configuration."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        run(context.run_config, SuperNodes(grid))

    return app
