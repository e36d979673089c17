"""How the schema's scale travels between a coordinator and hospitals that were set up without one."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, cast

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from pateraser_fl.arrays import Arrays
from pateraser_fl.federation.client import client_app
from pateraser_fl.federation.link import Link, Traffic
from pateraser_fl.federation.messages import ARRAYS, HEADER, BadReplyError, Header, pack, unpack
from pateraser_fl.federation.runtimes.supernodes import Config
from pateraser_fl.federation.site import Site
from pateraser_fl.federation.strategy import checked_replies
from pateraser_fl.learning.scaling import Scale
from pateraser_fl.settings import Settings

_SCALE = "scale"


def telling_scale(link: Link, settings: Settings) -> Link:
    """The link, on which each message also carries the scale, if the method has one."""
    if not settings.method.uses_scale or not settings.schema.scale.is_complete:
        return link
    return replace(link, grid=cast(Grid, _ScaleGrid(link.grid, settings.schema.scale)))


class _ScaleGrid:
    def __init__(self, grid: Grid, scale: Scale) -> None:
        self._grid = grid
        self._record = pack(scale._asdict())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        outgoing = list(messages)
        for message in outgoing:
            if HEADER in message.content:  # a researcher's own rounds have none, and come after one that has
                message.content[_SCALE] = self._record
        return list(self._grid.send_and_receive(outgoing, timeout=timeout))


def ask_for_scales(link: Link, settings: Settings, *, estimate: bool) -> list[Arrays]:
    """Ask one node of each hospital for its scale. With `estimate`, one that has none sends its rows'.

    Returns:
        The valid answers: the fields of a `Scale`, a `weight` for each column, and whether it was `agreed`.
    """
    one_a_site = {shard.site: shard for shard in link.nodes}.values()
    sent = {link.nodes[shard]: Header(shard, settings.fingerprint(shard.site)) for shard in one_a_site}
    asked = {ARRAYS: pack({"estimate": np.array(estimate)})}
    outgoing = [header.message(node, f"query.{_SCALE}", **asked) for node, header in sent.items()]
    shapes = {name: part.shape for name, part in settings.schema.scale._asdict().items()}
    shapes |= {"weight": shapes["centre"], "agreed": ()}
    answers = []
    for _, reply in checked_replies(sent, Traffic(link).exchange(outgoing), {}):
        try:
            answers.append(unpack(reply.content.get(ARRAYS), shapes))
        except BadReplyError:
            continue  # it has nothing to say
    return answers


def hospital_app(
    open_node: Callable[[Config], tuple[Site, int]],
    follow: Callable[[Config, str, Scale | None], None],
    answer: Callable[[Site, bool], Arrays],
) -> ClientApp:
    """The `ClientApp` of a deployed hospital.

    Args:
        open_node: from a node's configuration to its site and shard number.
        follow: called before each message with the coordinator's fingerprint and its scale, if it has one.
        answer: the site's reply to `ask_for_scales`.
    """

    def following(
        message: Message, context: Context, handle: Callable[[Message, Context], Message]
    ) -> Message:
        if HEADER in message.content:
            scale = Scale(**unpack(message.content[_SCALE])) if _SCALE in message.content else None
            follow(context.node_config, Header.of(message).settings, scale)
        return handle(message, context)

    app = client_app(lambda context: open_node(context.node_config), mods=[following])

    @app.query(_SCALE)
    def scale(message: Message, context: Context) -> Message:
        site, _ = open_node(context.node_config)
        estimate = bool(unpack(message.content[ARRAYS])["estimate"])
        return Header.of(message).reply(message, **{ARRAYS: pack(answer(site, estimate))})

    return app
