"""The two apps of a deployment, which `PROJECT_FILE` names to Flower."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pateraser_fl.deployment.checks import catch_up
from pateraser_fl.deployment.coordinator import CoordinatorFolder
from pateraser_fl.deployment.hospital import HospitalFolder
from pateraser_fl.deployment.notice import Notice
from pateraser_fl.deployment.scale import SCALE_QUERIES, telling_scale, with_agreed_scale
from pateraser_fl.deployment.superlink import FOLDER_VARIABLE
from pateraser_fl.errors import InputError, TrainingError, suggest
from pateraser_fl.federation.coordinator import Coordinator
from pateraser_fl.federation.link import Link
from pateraser_fl.federation.messages import Cause, RefusalError
from pateraser_fl.federation.runtimes.supernodes import (
    Config,
    Grid,
    hospital_app,
    link_by_name,
    server_app,
)
from pateraser_fl.federation.site import Site
from pateraser_fl.learning.scaling import Scale
from pateraser_fl.storage.records import Receipt
from pateraser_fl.validation import validate

_REQUESTS = ("erase", "remove", "add")
_ACTIONS = ("train", *_REQUESTS, "check", "run", "resume")
"""`check` compares the stores with the coordinator's, `run` completes what is pending, `resume` does both."""


def coordinate(config: Config, grid: Grid) -> None:
    """File what the run's configuration asks for, then hold one round for all that is pending."""
    if FOLDER_VARIABLE not in os.environ:
        raise InputError(
            f"{FOLDER_VARIABLE} is not set; start the SuperLink with `pateraser coordinator start`."
        )
    folder = CoordinatorFolder(os.environ[FOLDER_VARIABLE])
    wait: float = validate(float, config["wait"], "wait")
    timeout: float = validate(float, config["timeout"], "timeout")
    leave_out: bool = validate(bool, config["leave-out"], "leave-out")
    action = config["action"]
    _file(folder, action, config["shard"], config["ticket"])
    with folder.coordinator(wait + timeout) as coordinator:
        state = coordinator.state
        checking = action in ("check", "resume") or folder.checks().model_in_doubt(state)
        needed = {shard for ticket in state.tickets.values() for shard in ticket.waiting}
        upgrading = action != "check" and (folder.needs_upgrade or coordinator.settings.lacks_scale)
        if checking or upgrading or coordinator.settings.method.has_rounds:
            needed = set(state.shards)
        link = link_by_name(grid, state.shards, needed, wait, timeout)
        if upgrading:
            coordinator = folder.upgrade(with_agreed_scale(coordinator.settings, state, link))
            state = coordinator.state
        link = telling_scale(link, coordinator.settings)
        if checking:
            folder.save_checks(folder.checks().after_asking(coordinator, link))
        receipts = () if action == "check" else _hold_round(folder, coordinator, link, leave_out)
        checks = folder.checks()
    # What a node wrote is quoted.
    for receipt in receipts:
        print(
            f"{'carried out' if checks.model_in_doubt(state) else 'done'}: {receipt.kind} {receipt.ticket}"
        )
    for ticket in state.tickets.values():
        print(f"pending: {ticket.kind} {ticket.id} {ticket.reason!r}")
    for shard, why in checks.unchecked.items() if checking else ():
        print(f"unchecked: {shard} {why!r}")
    problems = checks.problems(state, folder.path)
    for problem in problems:
        print(f"problem: {problem!r}")
    print(f"model_sha256: {state.model_sha256}")
    # So that `flwr list` does not say completed.
    if problems or (state.tickets and action != "check"):
        raise TrainingError(
            'Not all is done; when the nodes are ready, run again with action="resume".'
        )


def _hold_round(
    folder: CoordinatorFolder, coordinator: Coordinator, link: Link, leave_out: bool
) -> tuple[Receipt, ...]:
    """Run what is pending. A node that refuses because its store is behind is asked what it lacks."""
    outcome = coordinator.run(link, leave_out=leave_out, delete_site=folder.dismiss)
    for shard, progress in outcome.progress.items():
        catch_up(coordinator, shard, progress)
    checks = folder.checks()
    behind = {}
    disowned = []
    for shard, cause in outcome.causes.items():
        if cause == Cause.BEHIND:
            behind[shard] = link.nodes[shard]
        elif cause == Cause.NOT_FILED:  # the refusal names the ticket that the node does not know
            disowned += [one.id for one in outcome.pending if one.id in outcome.failed[shard]]
    if behind:
        checks = checks.after_asking(coordinator, replace(link, nodes=behind), everyone=False)
    folder.save_checks(replace(checks, disowned=disowned))
    return outcome.receipts


def open_node(config: Config) -> tuple[Site, int]:
    """The site and the shard's number of the node with that configuration."""
    with _own_folder(config) as folder:
        return folder.site(), int(config["shard"])


def follow(config: Config, fingerprint: str, scale: Scale | None) -> None:
    """`HospitalFolder.follow`, at the node with that configuration."""
    with _own_folder(config) as folder:
        folder.follow(fingerprint, scale)


@contextmanager
def _own_folder(config: Config) -> Iterator[HospitalFolder]:
    """A node learns where its store is from its own configuration, and never from the server."""
    if not {"folder", "shard"} <= config.keys():
        raise RefusalError("its node was not started with `pateraser hospital start`")
    try:
        yield HospitalFolder(config["folder"])
    except InputError as error:
        raise RefusalError(f"its node cannot open its store: {error}") from None


def _file(folder: CoordinatorFolder, action: Any, shard: Any, ticket: Any) -> None:
    if action not in _ACTIONS:
        raise InputError(f"There is no action {action!r}; {suggest(str(action), _ACTIONS)}")
    if action in _REQUESTS:
        folder.file(action, [Notice.parse(f"{shard}:{ticket}")])
    elif shard or ticket:
        raise InputError(
            f'Action {action} takes no shard or ticket; add action="erase", "remove" or "add".'
        )
    elif action == "train":
        folder.file_training()


server = server_app(coordinate)
client = hospital_app(open_node, follow, SCALE_QUERIES)
