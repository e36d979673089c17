"""A whole deployment on loopback: a SuperLink, three hospitals, a training and an erasure."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.deployment.addresses import free_ports
from pateraser_fl.deployment.coordinator import INVITATION, CoordinatorFolder
from pateraser_fl.deployment.flower_app import RoundLimits
from pateraser_fl.deployment.hospital import PUBLIC_KEYS, HospitalFolder
from pateraser_fl.deployment.invitation import Invitation, PublicKeys
from pateraser_fl.deployment.runs import run_pending
from pateraser_fl.deployment.superlink import START_SECONDS, online_nodes, running_superlink
from pateraser_fl.deployment.supernodes import Node, running_supernodes
from pateraser_fl.errors import TrainingError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.messages import ERASE
from pateraser_fl.learning.model import Model
from pateraser_fl.settings import Settings
from simulations.hospitals import FIVE_HOSPITALS, generate_cohort


def demonstrate(root: Path, say: Callable[[str], None]) -> dict[str, Any]:
    """Set three synthetic hospitals up in `root`, train, and erase the second one's first patient.

    Returns what happened on the SuperNodes, beside a training in this process without the patient.
    """
    cohort = generate_cohort(FIVE_HOSPITALS[:3])
    coordinator, hospitals = _set_up(root, cohort)
    patient = cohort.ids[cohort.sites == hospitals[1].name][0]
    say(
        f"Set up a coordinator and three hospitals, with {len(cohort):,} synthetic patients, in {root}"
    )
    with ExitStack() as stack:
        stack.enter_context(running_superlink(coordinator))
        say(f"The SuperLink listens on {coordinator.superlink}, with TLS and node authentication.")
        nodes = [node for one in hospitals for node in stack.enter_context(running_supernodes(one))]
        for node in nodes:
            _await(coordinator, node)
            say(f"Node {node.shard} is connected.")

        coordinator.file_training()
        trained, training_seconds = _run(coordinator)
        say(f"Trained with `flwr run` in {training_seconds:.0f} s: model {trained[:12]}")

        with hospitals[1].filing() as federation:
            federation.file_erasure(patient)
        (notice,) = hospitals[1].open_requests()
        say(
            f"Hospital {hospitals[1].name} files the erasure of {patient}, and passes on only {notice}"
        )
        coordinator.file("erase", [notice])
        erased, erasure_seconds = _run(coordinator)
        say(f"Erased with `flwr run` in {erasure_seconds:.0f} s: model {erased[:12]}")
    say("Stopped the SuperNodes and the SuperLink.")

    received = {
        str(node.shard): sum(f"Receiving: {ERASE} " in line for line in node.process.new_lines())
        for node in nodes
    }
    say(f"Erasure messages in each node's log: {received}")
    fresh = retrained(cohort.take(cohort.ids != patient), coordinator.settings(), hospitals).sha256
    verdict = "the same model, bit for bit" if fresh == erased else "ANOTHER MODEL"
    say(
        f"Training in one process without that patient, with the hospitals' secrets, gives {verdict}."
    )
    return {
        "trained_sha256": trained,
        "model_sha256": erased,
        "retrained_sha256": fresh,
        "equals_retrain": fresh == erased,
        "erase_messages": received,
        "training_seconds": training_seconds,
        "erasure_seconds": erasure_seconds,
    }


def retrained(cohort: Cohort, settings: Settings, hospitals: Sequence[HospitalFolder]) -> Model:
    """A fresh training in this process, under the coordinator's settings.

    Of each hospital it takes only the mask level and the secret, which no real coordinator could.
    """
    levels = {
        site: level for one in hospitals for site, level in one.settings().mask_levels.items()
    }
    federation = Federation.create(cohort, replace(settings, mask_levels=levels))
    for hospital in hospitals:
        federation.stores.open_site(hospital.name).note(secret=hospital.store.facts()["secret"])
    federation.run_pending()
    return federation.require_model()


def _set_up(root: Path, cohort: Cohort) -> tuple[CoordinatorFolder, list[HospitalFolder]]:
    coordinator = CoordinatorFolder.create(
        root / "coordinator", Settings(cohort.schema), free_ports(1)[0]
    )
    invitation = Invitation.read(coordinator.path / INVITATION)
    hospitals = [
        HospitalFolder.create(root / name, invitation, cohort.take(rows))
        for name, rows in cohort.positions_by_site().items()
    ]
    coordinator.admit([PublicKeys.read(hospital.path / PUBLIC_KEYS) for hospital in hospitals])
    return coordinator, hospitals


def _await(coordinator: CoordinatorFolder, node: Node) -> None:
    node.process.wait_until(
        lambda: str(node.shard) in (online_nodes(coordinator) or ()), START_SECONDS
    )


def _run(coordinator: CoordinatorFolder) -> tuple[str, float]:
    started = time.perf_counter()
    run_pending(coordinator, RoundLimits())
    state = coordinator.store.load()
    if state.tickets or state.model is None:
        reasons = [ticket.reason for ticket in state.tickets.values()] or [state.why_no_model]
        raise TrainingError(f"The run is not complete: {reasons[0]}")
    return state.model.sha256, time.perf_counter() - started
