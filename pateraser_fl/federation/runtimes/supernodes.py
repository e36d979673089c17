"""The Flower apps around plain functions, and the link to a deployment's SuperNodes."""

import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from pateraser_fl.arrays import Arrays
from pateraser_fl.federation.client import client_app
from pateraser_fl.federation.link import Link
from pateraser_fl.federation.messages import HEADER, Header, pack, unpack
from pateraser_fl.federation.site import Site
from pateraser_fl.learning.scaling import Scale
from pateraser_fl.learning.shard import ShardId

Config: TypeAlias = Mapping[str, Any]

SCALE = "scale"
"""The record in which each of a deployment's messages brings the coordinator's scale."""
SHORTEST_TIMEOUT = 20
"""Seconds. Node and server each poll every 3 s, and a node starts a new Python process for each message."""


def link_by_name(
    grid: Grid,
    shards: Collection[ShardId],
    needed: Collection[ShardId],
    wait: float,
    timeout: float,
) -> Link:
    """A link to those `shards` that are online once all the `needed` are, or after `wait` seconds.

    A node is the shard under whose name the coordinator registered its key. So no node can claim another's
    shard, and an erasure need not ask the others who they are. Each round waits `timeout` seconds.
    """
    by_name = {str(shard): shard for shard in shards}
    deadline = time.monotonic() + wait
    while True:
        online = [node for node in grid.get_nodes() if node.name in by_name]
        nodes = {by_name[node.name]: node.node_id for node in online}
        if nodes.keys() >= set(needed) or time.monotonic() >= deadline:
            return Link(grid, dict(sorted(nodes.items())), max(timeout, SHORTEST_TIMEOUT))
        time.sleep(0.5)


def server_app(run: Callable[[Config, Grid], None]) -> ServerApp:
    """An app that calls `run` with the run's configuration and grid."""
    app = ServerApp()
    app.main()(lambda grid, context: run(context.run_config, grid))
    return app


def hospital_app(
    open_node: Callable[[Config], tuple[Site, int]],
    follow: Callable[[Config, str, Scale | None], None],
    queries: Mapping[str, Callable[[Site], Arrays]],
) -> ClientApp:
    """The `ClientApp` of a deployed hospital.

    Args:
        open_node: from a node's configuration to its site and shard number.
        follow: called before each message with the coordinator's fingerprint and its scale, if it has one.
        queries: by their type, the answers to messages that come before the settings agree.
    """

    def following(
        message: Message, context: Context, handle: Callable[[Message, Context], Message]
    ) -> Message:
        if HEADER in message.content:
            scale = Scale(**unpack(message.content[SCALE])) if SCALE in message.content else None
            follow(context.node_config, Header.of(message).settings, scale)
        return handle(message, context)

    def answer(message: Message, context: Context) -> Message:
        site, _ = open_node(context.node_config)
        arrays = queries[message.metadata.message_type](site)
        return Header.of(message).reply(message, arrays=pack(arrays))

    app = client_app(lambda context: open_node(context.node_config), mods=[following])
    for message_type in queries:
        app.query(message_type.removeprefix("query."))(answer)
    return app
