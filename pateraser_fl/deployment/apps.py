"""The two apps that `flwr run` starts, as `[tool.flwr.app]` names them."""

import os
from typing import Any

from pateraser_fl.deployment.coordinator import CoordinatorFolder
from pateraser_fl.deployment.hospital import HospitalFolder
from pateraser_fl.deployment.superlink import FOLDER_VARIABLE
from pateraser_fl.deployment.tickets import Notice
from pateraser_fl.errors import InputError, TrainingError, suggest
from pateraser_fl.federation.custom import FlowerMethod
from pateraser_fl.federation.server import Config, SuperNodes, server_app, supernode_app
from pateraser_fl.federation.site import RefusalError, Site
from pateraser_fl.settings_file import typed


def coordinate(config: Config, nodes: SuperNodes) -> None:
    """File what the run's configuration asks for, then hold one round for all that is pending."""
    if FOLDER_VARIABLE not in os.environ:
        raise InputError(
            f"{FOLDER_VARIABLE} is not set; start the SuperLink with `pateraser coordinator start`."
        )
    folder = CoordinatorFolder(os.environ[FOLDER_VARIABLE])
    wait, timeout = (typed(config[key], float, key) for key in ("wait", "timeout"))
    leave_out = typed(config["leave-out"], bool, "leave-out")
    _file(folder, config["action"], config["shard"], config["ticket"])
    with folder.coordinator(wait + timeout) as coordinator:
        state = coordinator.state
        needed = {shard for ticket in state.tickets.values() for shard in ticket.waiting}
        if isinstance(coordinator.settings.method, FlowerMethod):  # its own rounds go to every shard
            needed = state.shards
        outcome = coordinator.run(nodes.link(state.shards, needed, wait, timeout), leave_out=leave_out)
    for receipt in outcome.receipts:
        print(f"done: {receipt.kind} {receipt.ticket}")
    for ticket in outcome.pending:
        print(
            f"pending: {ticket.kind} {ticket.id} {ticket.reason!r}"
        )  # quoted, since a node wrote part of it
    print(f"model_sha256: {None if state.model is None else state.model.sha256}")
    if outcome.pending:  # so that `flwr list` does not call the run completed
        raise TrainingError('Not all is done; when the nodes are ready, run again with action="resume".')


def open_node(config: Config) -> tuple[Site, int]:
    if not {"folder", "shard"} <= config.keys():
        raise RefusalError("its node was not started with `pateraser hospital start`")
    try:
        return HospitalFolder(config["folder"]).site(), int(config["shard"])
    except InputError as error:
        raise RefusalError(f"its node cannot open its store: {error}") from None


def _file(folder: CoordinatorFolder, action: Any, shard: Any, ticket: Any) -> None:
    if action in ("erase", "add"):
        folder.file(action, [Notice.parse(f"{shard}:{ticket}")])
    elif action not in ("train", "resume"):
        choices = suggest(str(action), ("train", "erase", "add", "resume"))
        raise InputError(f"There is no action {action!r}; {choices}")
    elif shard or ticket:
        raise InputError(f'Action {action} takes no shard or ticket; add action="erase" or action="add".')
    elif action == "train":
        folder.file_training()


server = server_app(coordinate)
client = supernode_app(open_node)
