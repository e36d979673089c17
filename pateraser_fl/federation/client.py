"""The `ClientApp` that every node runs. It keeps no state: each message reads the site's store."""

import logging
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from flwr.app import ConfigRecord, Context, Error, Message
from flwr.clientapp import ClientApp

from pateraser_fl.errors import StorageError, place_of
from pateraser_fl.federation.custom import FlowerMethod
from pateraser_fl.federation.messages import MODEL, SCORES, UPDATE, BadReplyError, Header, pack, unpack
from pateraser_fl.federation.search import QUERIES, SEARCH, search_shard
from pateraser_fl.federation.site import RefusalError, Site
from pateraser_fl.learning.method import ShardId
from pateraser_fl.learning.model import Model
from pateraser_fl.scoring import score

NodeOpener: TypeAlias = Callable[[Context], tuple[Site, int]]
"""From a node's Flower context to its site and shard number."""

_CLIENT_APP_RAISED = 2
_log = logging.getLogger(__name__)


def client_app(open_node: NodeOpener, *, tracebacks: bool = False) -> ClientApp:
    """With `tracebacks`, each new failure is also printed on this process's standard error, data and all."""
    app = ClientApp(mods=[partial(_errors_without_data, shown=set() if tracebacks else None)])

    @app.train("shard")
    @app.train("erase")
    def train(message: Message, context: Context) -> Message:
        site, header = accept(message, *open_node(context))
        update = site.train(header.shard.number, header.tickets)
        return header.reply(message, **{UPDATE: pack({} if update is None else update.to_arrays())})

    @app.evaluate("site")
    def evaluate(message: Message, context: Context) -> Message:
        site, header = accept(message, *open_node(context))
        if "evaluate" in site.settings.method.refuses and not site.task.simulated:
            raise RefusalError("its method sends no scores, since they would carry no noise")
        asked: Any = message.content[SCORES]
        gallery, queries = (
            rows.take(rows.sites == asked["site"]) for rows in (site.training_rows(), site.held_out_rows())
        )
        model = Model.from_arrays(unpack(message.content[MODEL]))
        scores = score(model, gallery, queries, site.task.n_classes, max_queries=asked["max_queries"] or None)
        return header.reply(message, **{SCORES: pack({} if scores is None else scores.to_arrays())})

    @app.query("identify")
    def identify(message: Message, context: Context) -> Message:
        return _own_header(*open_node(context)).reply(message)

    @app.query("opted_in")
    def opted_in(message: Message, context: Context) -> Message:
        site, header = accept(message, *open_node(context))
        return header.reply(message, **{SEARCH: ConfigRecord({"opted_in": site.store.searchable()})})

    @app.query("similar")
    def similar(message: Message, context: Context) -> Message:
        site, header = accept(message, *open_node(context))
        if not site.store.searchable():
            raise RefusalError("its site has not opted in to the search")
        asked: Any = message.content
        model, queries = Model.from_arrays(unpack(asked[MODEL])), unpack(asked[QUERIES])["rows"]
        found = search_shard(site, header.shard.number, model, queries, asked[SEARCH]["k"])
        return header.reply(message, **found.records())

    @app.train()
    def researchers_round(message: Message, context: Context) -> Message:
        site, number = open_node(context)
        method = site.settings.method
        if not isinstance(method, FlowerMethod):
            raise RefusalError("its method has no rounds of its own")
        return method.client_app(site.shard(number), site.task)(message, context)

    return app


def accept(message: Message, site: Site, number: int) -> tuple[Site, Header]:
    """Refuse a message that is meant for another shard or other settings, before anything is changed."""
    try:
        header = Header.of(message)
    except BadReplyError:
        raise RefusalError("the message has no valid header") from None
    own = _own_header(site, number)
    if header.shard != own.shard:
        raise RefusalError(f"this node is shard {own.shard}, not {header.shard}")
    if header.settings != own.settings:
        raise RefusalError(f"shard {own.shard} has other settings than the coordinator")
    return site, replace(own, round=header.round, tickets=header.tickets)


def _own_header(site: Site, number: int) -> Header:
    return Header(ShardId(site.name, number), site.settings.fingerprint(site.name))


def _errors_without_data(
    message: Message,
    context: Context,
    handle: Callable[[Message, Context], Message],
    *,
    shown: set[str] | None,
) -> Message:
    """Flower sends an exception's text to the server, and that text may quote a row. Send only its place."""
    try:
        return handle(message, context)
    except (RefusalError, StorageError) as error:
        reason = str(error)
    except Exception as error:
        _log.debug("The client failed", exc_info=True)
        reason = place_of(error)
        if shown is not None and reason not in shown:
            shown.add(reason)
            traceback.print_exc()
    return Message(Error(_CLIENT_APP_RAISED, reason), reply_to=message)
