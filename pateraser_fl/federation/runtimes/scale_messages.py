"""How the schema's scale travels between a coordinator and hospitals that were set up without one."""

from collections.abc import Callable
from dataclasses import replace

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from pateraser_fl.arrays import Arrays, shapes_of
from pateraser_fl.federation.client import client_app
from pateraser_fl.federation.link import Link
from pateraser_fl.federation.messages import ARRAYS, HEADER, Header, Traffic, pack, unpack
from pateraser_fl.federation.runtimes.supernodes import Config
from pateraser_fl.federation.site import Site
from pateraser_fl.learning.scaling import Scale
from pateraser_fl.settings import Settings

_SCALE = "scale"


def telling_scale(link: Link, settings: Settings) -> Link:
    """The link, on which each message also carries the settings' scale, if the method has one."""
    scale = settings.schema.scale
    if settings.method.uses_scale and scale.is_complete:
        return replace(link, attached={_SCALE: pack(scale._asdict())})
    return link


def ask_for_scales(link: Link, settings: Settings, *, estimate: bool) -> list[Arrays]:
    """Ask one node of each hospital for its scale. With `estimate`, one that has none sends its rows'.

    Returns:
        The valid answers: the fields of a `Scale`, a `weight` for each column, and whether it was `agreed`.
    """
    shapes = shapes_of(settings.schema.scale._asdict())
    shapes |= {"weight": shapes["centre"], "agreed": ()}
    by_site = {shard.site: shard for shard in link.nodes}
    answers = Traffic(link).ask(
        [Header(shard, settings.fingerprint(site)) for site, shard in by_site.items()],
        f"query.{_SCALE}",
        lambda reply: unpack(reply.content.get(ARRAYS), shapes),
        failed={},
        arrays=pack({"estimate": estimate}),
    )
    return list(answers.values())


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
        return Header.of(message).reply(message, arrays=pack(answer(site, estimate)))

    return app
