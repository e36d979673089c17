"""A node that is frozen, slow or refused is reported with the real cause."""

import ssl
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest
from flwr.server.superlink.linkstate import utils as superlink_errors

from pateraser_fl import ShardId
from pateraser_fl.deployment import supernodes
from pateraser_fl.deployment.coordinator import CoordinatorFolder
from pateraser_fl.deployment.hospital import HospitalFolder
from pateraser_fl.federation.runtimes.in_process import InProcessGrid
from pateraser_fl.federation.runtimes.supernodes import SHORTEST_TIMEOUT
from tests.deployment.consortium import succeeded


@pytest.mark.parametrize(
    ("lost", "cause"), [("node", "it is frozen"), ("message", "has lost the message")]
)
def test_the_superlinks_own_reply_is_put_down_to_the_right_node(
    consortium, link, monkeypatch, lost, cause
):
    send = InProcessGrid.send_and_receive

    def answered_for_south(grid, messages, *, timeout):
        replies, asked = list(send(grid, messages)), messages[-1].metadata
        if lost == "node":
            error = superlink_errors.create_message_error_unavailable_res_message(
                asked, "node_unavail"
            )
        else:
            error = superlink_errors.create_message_error_unavailable_ins_message(
                asked.message_id, 1
            )
        return [error, *replies]

    monkeypatch.setattr(InProcessGrid, "send_and_receive", answered_for_south)
    link.mute = {"south"}
    patients = {"north": "patient-0002", "south": "patient-0001"}
    requests = [consortium.file_erasure(*one)["request"] for one in patients.items()]
    outcome = consortium.coordinator("erase", *requests, "--json").json
    (pending,) = outcome["pending"]
    assert pending["reason"].startswith("south/0: ") and cause in pending["reason"]
    assert len(outcome["receipts"]) == 1


def test_a_timeout_that_no_node_could_meet_is_raised(consortium, link, monkeypatch):
    send, timeouts = InProcessGrid.send_and_receive, []

    def watched(grid, messages, *, timeout):
        timeouts.append(timeout)
        return send(grid, messages)

    monkeypatch.setattr(InProcessGrid, "send_and_receive", watched)
    request = consortium.file_erasure("south", "patient-0001")["request"]
    assert (
        "--timeout is raised"
        in succeeded(consortium.coordinator("erase", request, "--timeout", 2)).err
    )
    assert timeouts == [SHORTEST_TIMEOUT]


def state_of_ended_node(consortium, monkeypatch, *lines):
    ended = SimpleNamespace(running=False, new_lines=lambda: lines, log="node-0.log")
    monkeypatch.setattr(supernodes, "Process", lambda *_: ended)
    node = supernodes.Node(HospitalFolder(consortium.root / "south"), ShardId("south", 0))
    node.refresh()
    return node.state


def test_a_refusal_is_not_hidden_by_the_noise_of_a_node_that_ends(consortium, monkeypatch):
    lines = ["[code: 17] Failed to activate", "Connection attempt failed, retrying in 0.3 seconds"]
    assert state_of_ended_node(consortium, monkeypatch, *lines).startswith("was refused, and keeps")


@pytest.mark.parametrize(
    ("lead", "words"),
    [(10, "s ahead of the"), (-400, "s behind the"), (-60, "has stopped and will be")],
)
def test_a_clock_that_the_superlink_would_refuse_is_named(consortium, monkeypatch, lead, words):
    class OtherClock(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

        def date_time_string(self):
            return super().date_time_string(time.time() - lead)

    folder, tls = CoordinatorFolder(consortium.folder), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder.certificate, folder.key)
    with HTTPServer(folder.superlink, OtherClock) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.handle_request, daemon=True).start()
        assert words in state_of_ended_node(
            consortium, monkeypatch, "SuperNode terminated gracefully."
        )
