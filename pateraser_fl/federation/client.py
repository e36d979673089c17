"""The `ClientApp` that every node runs. It keeps no state: each message reads the site's store.

A handler takes the node's site, the message's checked header and its content, and gives the reply's records.
"""

import logging
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import Mod

from pateraser_fl.errors import StorageError, place_of
from pateraser_fl.federation import messages
from pateraser_fl.federation.flower_method import FlowerMethod
from pateraser_fl.federation.messages import (
    BadReplyError,
    Cause,
    Header,
    Records,
    RefusalError,
    pack,
    unpack,
)
from pateraser_fl.federation.search import node as search
from pateraser_fl.federation.site import Site, lacking
from pateraser_fl.learning.determinism import one_blas_thread
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.methods.rounds import RoundsMethod
from pateraser_fl.scoring import score

NodeOpener: TypeAlias = Callable[[Context], tuple[Site, int]]
"""From a node's Flower context to its site and shard number."""

_NO_ROUNDS = "its method has no rounds of its own"


def client_app(
    open_node: NodeOpener, *, tracebacks: bool = False, mods: Sequence[Mod] = ()
) -> ClientApp:
    """The app that answers every type of message.

    Args:
        open_node: finds the node's site and shard.
        tracebacks: also print each new failure on this process's standard error, data and all.
        mods: Flower mods to run around each message.
    """
    shown: set[str] | None = set() if tracebacks else None
    app = ClientApp(mods=[partial(_errors_without_data, shown=shown), *mods])

    def respond(message: Message, context: Context) -> Message:
        site, number = open_node(context)
        header = _accept(message, site, number)
        handler = _HANDLERS[message.metadata.message_type]
        return header.reply(message, **handler(site, header, message.content))

    for message_type in _HANDLERS:
        category, action = message_type.split(".")
        getattr(app, category)(action)(respond)

    @app.query("identify")
    def identify(message: Message, context: Context) -> Message:
        site, number = open_node(context)
        header = Header(ShardId(site.name, number), site.settings.fingerprint(site.name))
        return header.reply(message)

    @app.train()
    def researchers_round(message: Message, context: Context) -> Message:
        site, number = open_node(context)
        method = site.settings.method
        if not isinstance(method, FlowerMethod):
            raise RefusalError(_NO_ROUNDS)
        with site.lent(number, (), False) as shard:
            # These rounds must see the rows of the base model, also those whose erasure is only filed.
            shard = replace(shard, rows=site.store.rows(number))
            return method.client_app(shard, site.task)(message, context)

    return app


def _accept(message: Message, site: Site, number: int) -> Header:
    """The message's header. One for another shard or other settings is refused before anything changes."""
    try:
        header = Header.of(message)
    except BadReplyError:
        raise RefusalError("the message has no valid header") from None
    shard = ShardId(site.name, number)
    if header.shard != shard:
        raise RefusalError(f"this node is shard {shard}, not {header.shard}")
    if header.settings != site.settings.fingerprint(site.name):
        raise RefusalError(f"shard {shard} has other settings than the coordinator")

    # A store that is behind the coordinator would bring erased patients back. It may only say what it lacks.
    if header.completed and message.metadata.message_type != messages.CHECK:
        lacks = site.progress(number, header.completed).lacks
        if lacks:
            raise RefusalError(f"its store {lacking(lacks)}", Cause.BEHIND)
    return header


def _train(site: Site, header: Header, content: Any) -> Records:
    """Carry out the tickets, and send the shard's new update."""
    update = site.train(header.shard.number, header.tickets, header.completed or ())
    records = {messages.UPDATE: pack({} if update is None else update.arrays)}
    if header.completed is not None:
        records |= _progress(site, header, content)
    return records


def _progress(site: Site, header: Header, content: Any) -> Records:
    """Say how the store's tickets compare with the coordinator's."""
    progress = site.progress(header.shard.number, header.completed or ())
    return {messages.PROGRESS: messages.progress_record(progress)}


def _step(site: Site, header: Header, content: Any) -> Records:
    """Answer one round of a `RoundsMethod`."""
    method = site.settings.method
    if not isinstance(method, RoundsMethod):
        raise RefusalError(_NO_ROUNDS)
    asked = content[messages.ASKED]
    with (
        site.lent(header.shard.number, header.tickets, asked["leaving"]) as shard,
        one_blas_thread(),
    ):
        # Too few rows never speak. A shard that an erasure made thin speaks only for what it forgets.
        staying = shard.rows.n_patients
        if staying < max(method.min_patients, 1):
            if shard.removed is None or staying + shard.removed.n_patients < method.min_patients:
                return {}
            shard = replace(shard, rows=Rows.empty(site.task.n_columns))
        arrays = unpack(content[messages.ARRAYS])
        answer = method.answer(asked["step"], arrays, shard, site.task)
    return {} if answer is None else {messages.ARRAYS: pack(answer)}


def _score(site: Site, header: Header, content: Any) -> Records:
    """Score a model on the site's own held-out patients."""
    if "evaluate" in site.settings.method.refuses and not site.task.simulated:
        raise RefusalError("its method sends no scores, since they would carry no noise")
    asked = content[messages.SCORES]
    origin = asked["site"] or site.name
    gallery = site.training_rows()
    queries = site.held_out_rows()
    scores = score(
        Model.from_arrays(unpack(content[messages.MODEL])),
        gallery.take(gallery.sites == origin),
        queries.take(queries.sites == origin),
        site.task.n_classes,
        max_queries=asked["max_queries"] or None,
    )
    return {messages.SCORES: pack({} if scores is None else scores.to_arrays())}


_HANDLERS = {
    messages.TRAIN: _train,
    messages.ERASE: _train,
    messages.CHECK: _progress,
    messages.STEP: _step,
    messages.SCORE: _score,
    **search.HANDLERS,
}


def _errors_without_data(
    message: Message,
    context: Context,
    handle: Callable[[Message, Context], Message],
    *,
    shown: set[str] | None,
) -> Message:
    """Flower sends an exception's text to the server, and that text may quote a row. Send only its place."""
    cause = Cause.FAILED
    try:
        return handle(message, context)
    except RefusalError as error:
        reason = str(error)
        cause = error.cause
    except StorageError as error:
        reason = str(error)
    except Exception as error:
        logging.getLogger(__name__).debug("The client failed", exc_info=True)
        reason = place_of(error)
        if shown is not None and reason not in shown:
            shown.add(reason)
            traceback.print_exc()
    return Message(Error(int(cause), reason), reply_to=message)
