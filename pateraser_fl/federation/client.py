"""The `ClientApp` that every node runs. It keeps no state: each message reads the site's store."""

import logging
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np
from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import Mod

from pateraser_fl.arrays import Arrays
from pateraser_fl.errors import StorageError, place_of
from pateraser_fl.federation.messages import (
    ARRAYS,
    ASKED,
    MODEL,
    PROGRESS,
    SCORES,
    UPDATE,
    BadReplyError,
    Header,
    pack,
    progress_record,
    unpack,
)
from pateraser_fl.federation.rounds import FlowerMethod
from pateraser_fl.federation.search import node as search_node
from pateraser_fl.federation.site import RefusalError, Site, lacking
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import Shard, ShardId, Task
from pateraser_fl.learning.threads import one_blas_thread
from pateraser_fl.methods.rounds import RoundsMethod
from pateraser_fl.scoring import score

NodeOpener: TypeAlias = Callable[[Context], tuple[Site, int]]
"""From a node's Flower context to its site and shard number."""

_CLIENT_APP_RAISED = 2
_log = logging.getLogger(__name__)


def client_app(open_node: NodeOpener, *, tracebacks: bool = False, mods: Sequence[Mod] = ()) -> ClientApp:
    """With `tracebacks`, each new failure is also printed on this process's standard error, data and all."""
    app = ClientApp(mods=[partial(_errors_without_data, shown=set() if tracebacks else None), *mods])

    @app.train("shard")
    @app.train("erase")
    def train(message: Message, context: Context) -> Message:
        site, header = accept(message, *open_node(context))
        number, completed = header.shard.number, Header.of(message).completed
        update = site.train(number, header.tickets, completed or ())
        records: dict[str, Any] = {UPDATE: pack({} if update is None else update.to_arrays())}
        if completed is not None:
            records[PROGRESS] = progress_record(site.progress(number, completed))
        return header.reply(message, **records)

    @app.query("progress")
    def progress(message: Message, context: Context) -> Message:
        site, header = accept(message, *open_node(context), behind=True)
        found = site.progress(header.shard.number, Header.of(message).completed or ())
        return header.reply(message, **{PROGRESS: progress_record(found)})

    @app.train("step")
    def step(message: Message, context: Context) -> Message:
        site, header = accept(message, *open_node(context))
        method, asked = site.settings.method, cast(Any, message.content[ASKED])
        if not isinstance(method, RoundsMethod):
            raise RefusalError("its method has no rounds of its own")
        with site.lent(header.shard.number, header.tickets, asked["leaving"]) as shard, one_blas_thread():
            answer = _answer(method, asked["step"], unpack(message.content[ARRAYS]), shard, site.task)
        if answer is None:
            return header.reply(message)
        return header.reply(message, **{ARRAYS: pack({key: np.asarray(one) for key, one in answer.items()})})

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

    search_node.register(app, lambda message, context: accept(message, *open_node(context)))

    @app.train()
    def researchers_round(message: Message, context: Context) -> Message:
        site, number = open_node(context)
        method = site.settings.method
        if not isinstance(method, FlowerMethod):
            raise RefusalError("its method has no rounds of its own")
        with site.lent(number, (), False) as shard:
            return method.client_app(replace(shard, rows=site.store.rows(number)), site.task)(
                message, context
            )

    return app


def _answer(method: RoundsMethod, step: str, arrays: Arrays, shard: Shard, task: Task) -> Arrays | None:
    """Too few rows never speak. A shard that an erasure made thin speaks only for what it forgets."""
    if (staying := shard.rows.n_patients) < max(method.min_patients, 1):
        if shard.removed is None or staying + shard.removed.n_patients < method.min_patients:
            return None
        shard = replace(shard, rows=Rows.empty(task.n_columns))
    return method.answer(step, arrays, shard, task)


def accept(message: Message, site: Site, number: int, *, behind: bool = False) -> tuple[Site, Header]:
    """Refuse a message that is meant for another shard or other settings, before anything is changed.

    A store that is `behind` the coordinator would bring erased patients back, so it refuses too, unless told.
    """
    try:
        header = Header.of(message)
    except BadReplyError:
        raise RefusalError("the message has no valid header") from None
    own = _own_header(site, number)
    if header.shard != own.shard:
        raise RefusalError(f"this node is shard {own.shard}, not {header.shard}")
    if header.settings != own.settings:
        raise RefusalError(f"shard {own.shard} has other settings than the coordinator")
    if header.completed and not behind and (lacks := site.progress(number, header.completed).lacks):
        raise RefusalError(f"its store {lacking(lacks)}")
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
