"""One deployment on real SuperNodes, behind nginx where it is installed: `story` runs it, the tests read."""

import http.client
import os
import signal
import socket
import ssl
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest

from pateraser_fl.children import descendants, is_alive, kill, scratch_home
from pateraser_fl.deployment.addresses import free_ports
from pateraser_fl.deployment.flower_app import PROJECT_FILE
from pateraser_fl.deployment.hospital import HospitalFolder
from pateraser_fl.deployment.proxy import find_nginx
from pateraser_fl.offline import SWITCHES
from tests.cohorts import small_cohort
from tests.deployment.consortium import Consortium, files_holding, succeeded

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("supernodes")]

PROJECT = Path(__file__).parents[2]
PATIENCE = 600
NODES = ("north/0", "north/1", "south/0")
FIRST, SECOND = "patient-0002", "patient-0003"
CLOSED = (
    "/v1/control/list-nodes",
    "/v1/runtime/get-nodes",
    "/v1/fleet/%2e%2e/control/list-nodes",
    "/docs",
)
NOBODY = 65534
OTHER_APP = """
from pathlib import Path
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client = ClientApp()
server = ServerApp()

@client.query("identify")
def mark(message, context):
    Path("{mark}").touch()
    return Message(RecordDict(), reply_to=message)

@server.main()
def ask(grid, context):
    message = Message(RecordDict(), min(grid.get_node_ids()), "query.identify")
    for reply in grid.send_and_receive([message], timeout=300):
        print("answered with", list(reply.content))
"""


class Service:
    """`pateraser ROLE start`, as an operator would leave it running, with no environment activated."""

    def __init__(self, stack, role, folder):
        self.log = folder.with_name(f"{folder.name}-{time.monotonic_ns()}.out")
        environment = (
            os.environ | SWITCHES | scratch_home(folder.parent / "home") | {"PATH": os.defpath}
        )
        with self.log.open("w") as log:
            words = [sys.executable, "-m", "pateraser_fl.cli.main", role, "start", folder]
            self.child = subprocess.Popen(words, env=environment, stdout=log, stderr=log)
        stack.callback(self.stop)

    def says(self, text, times=1):
        deadline = time.monotonic() + PATIENCE
        while (said := self.log.read_text()).count(text) < times:
            assert self.child.poll() is None and time.monotonic() < deadline, said
            time.sleep(0.2)
        return said

    def stop(self, how=signal.SIGTERM):
        """Its exit status, how many processes it had started, and those that it left."""
        if self.child.poll() is not None:
            return None
        started = descendants([self.child.pid])
        self.child.send_signal(how)
        try:
            return self.child.wait(PATIENCE), len(started), list(filter(is_alive, started))
        finally:
            self.child.kill()
            kill(started)

    def listens_on(self):
        sockets = [one for process in descendants([self.child.pid]) for one in _sockets(process)]
        return {one.laddr for one in sockets if one.status == psutil.CONN_LISTEN}


def helper_status(hospital, user):
    """What a node's helper port says to that user. Without a task's token, Flower itself says 401."""
    connection = http.client.HTTPConnection(*min(hospital.listens_on()))
    os.seteuid(user)
    try:
        connection.sock = socket.socket()
    finally:
        os.seteuid(0)
    with closing(connection):
        connection.sock.connect((connection.host, connection.port))
        connection.request(
            "POST", "/v1/runtime/get-nodes", b"", {"content-type": "application/protobuf"}
        )
        return connection.getresponse().status


def _sockets(process):
    try:
        return process.net_connections()
    except psutil.NoSuchProcess:
        return []


def flwr_run(consortium, config, project=PROJECT):
    """Flower's own command on this project's pyproject.toml, as the manual gives it."""
    flwr = Path(sysconfig.get_path("scripts"), "flwr")
    script = '. "$1/flower.env" && exec "$2" run . pateraser --stream --run-config "$3"'
    environment = os.environ | scratch_home(consortium.root / "home") | {"no_proxy": "127.0.0.1"}
    words = ["sh", "-c", script, "sh", consortium.folder, flwr, config]
    done = subprocess.run(
        words, cwd=project, env=environment, capture_output=True, text=True, timeout=PATIENCE
    )
    return done.stdout + done.stderr


def received(consortium, kind):
    """How many messages of that type each node's own log shows."""
    logs = {node: consortium.root / f"{node.replace('/', '/logs/node-')}.log" for node in NODES}
    return {node: log.read_text().count(f"Receiving: {kind}") for node, log in logs.items()}


def statuses(consortium, port, token="none"):
    trust = ssl.create_default_context(cafile=consortium.folder / "tls" / "ca.crt")
    headers = {"content-type": "application/protobuf", "authorization": f"Bearer {token}"}
    with httpx.Client(verify=trust, headers=headers, trust_env=False, timeout=PATIENCE) as client:
        paths = (*CLOSED, "/v1/fleet/pull-messages")
        return {path: client.post(f"https://127.0.0.1:{port}{path}").status_code for path in paths}


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    root, seen = tmp_path_factory.mktemp("consortium"), SimpleNamespace(stops=[])
    port, public = free_ports(2)
    address = ["--address", f"localhost:{public}"] if find_nginx() else []
    seen.consortium = consortium = Consortium(root, "--port", port, *address)
    succeeded(consortium.set_up("stranger", small_cohort(40, ("stranger",))))
    with ExitStack() as stack:
        coordinator = Service(stack, "coordinator", consortium.folder)
        coordinator.says("The SuperLink listens")
        north, south, stranger = (
            Service(stack, "hospital", root / one) for one in ("north", "south", "stranger")
        )
        seen.stranger = stranger.says("was refused")
        stranger.stop()
        north.says("is connected", 2)
        south.says("is connected")
        seen.nodes = consortium.status()["nodes"]
        seen.listening = coordinator.listens_on() | north.listens_on()
        token = (consortium.folder / "tls" / "control-token").read_text()
        seen.direct, seen.tokenless = statuses(consortium, port, token), statuses(consortium, port)
        if address:
            seen.proxied = statuses(consortium, public, token)
        if os.geteuid() == 0:
            seen.helper_api = [helper_status(north, user) for user in (0, NOBODY)]

        store = HospitalFolder(root / "south").stores
        agreed = store.stored_settings.readable()
        store.save_settings(replace(agreed, seed=1))
        seen.refused = consortium.coordinator("train", "--json")
        store.save_settings(agreed)
        seen.trained = consortium.coordinator("resume", "--json")

        restore_north = consortium.back_up("north")
        seen.request = request = consortium.file_erasure("north", FIRST)
        old_update, before = consortium.update_bytes(request["shard"]), received(consortium, "")
        seen.held_before = files_holding(consortium.folder, old_update)
        seen.log = flwr_run(
            consortium, f'action="erase" shard="{request["shard"]}" ticket="{request["ticket"]}"'
        )
        seen.erased, seen.held_after = (
            consortium.status(),
            files_holding(consortium.folder, old_update),
        )
        seen.messages = {
            node: count - before[node] for node, count in received(consortium, "").items()
        }
        seen.erase_messages = received(consortium, "train.erase")

        (other := root / "other").mkdir()
        (other / "other.py").write_text(OTHER_APP.format(mark=root / "ran"))
        (other / "pyproject.toml").write_text(
            PROJECT_FILE.replace("pateraser_fl.deployment.apps", "other").replace(
                "/pyproject.toml", "*.py"
            )
        )
        seen.other_log = flwr_run(consortium, "wait=0", other)

        seen.stops.append(south.stop(signal.SIGINT))
        second = consortium.file_erasure("south", SECOND)["request"]
        seen.while_down = consortium.coordinator("erase", second, "--wait", 0, "--json")
        seen.stops.append(coordinator.stop())
        seen.held_at_rest = files_holding(consortium.folder, old_update)
        coordinator = Service(stack, "coordinator", consortium.folder)
        coordinator.says("The SuperLink listens")
        Service(stack, "hospital", root / "south")
        seen.completed = consortium.coordinator("resume", "--wait", PATIENCE, "--json")
        deadline = time.monotonic() + PATIENCE
        while (
            not all(node["online"] for node in consortium.status()["nodes"])
            and time.monotonic() < deadline
        ):
            time.sleep(1)
        seen.finally_ = consortium.status()
        put_right = consortium.back_up("north")
        restore_north()
        seen.behind = consortium.coordinator("status", "--json")
        put_right()
        seen.stops.append(north.stop())
    return seen


def test_training_gives_the_model_of_one_process(story):
    assert succeeded(story.trained).json["model_sha256"] == story.consortium.in_process()


def test_flwr_run_erases_and_equals_retraining(story):
    assert f"done: erase {story.request['ticket']}" in story.log
    assert story.erased["pending"] == []
    assert (
        story.erased["model_sha256"]
        == story.consortium.in_process(FIRST)
        != story.consortium.in_process()
    )


def test_only_the_affected_node_gets_any_message_of_an_erasure(story):
    expected = {node: int(node == story.request["shard"]) for node in NODES}
    assert story.messages == story.erase_messages == expected


def test_a_node_that_is_down_leaves_the_request_pending(story):
    assert story.while_down.status == 1
    (pending,) = story.while_down.json["pending"]
    assert pending["reason"] == "south/0: no node is connected for it"
    assert story.while_down.json["receipts"] == []


def test_the_request_completes_after_the_node_and_the_coordinator_restart(story):
    outcome = succeeded(story.completed).json
    assert [one["ticket"] for one in outcome["receipts"]] == [
        story.while_down.json["pending"][0]["ticket"]
    ]
    assert outcome["model_sha256"] == story.consortium.in_process(FIRST, SECOND)


def test_nodes_come_back_by_themselves_after_the_coordinator_restarts(story):
    assert [node["shard"] for node in story.finally_["nodes"] if node["online"]] == list(NODES)


def test_status_finds_a_store_that_was_restored(story):
    found = story.behind.json
    assert (story.behind.status, found["unchecked"]) == (1, {})
    assert found["behind"] == {"north": [story.request["ticket"]]}


def test_an_unregistered_node_is_refused(story):
    assert "Node stranger/0 was refused" in story.stranger and "is connected" not in story.stranger
    assert [node["shard"] for node in story.nodes if node["online"]] == list(NODES)


def test_a_node_with_other_settings_is_refused_by_name(story):
    assert (story.refused.status, story.refused.json["model_sha256"]) == (1, None)
    (pending,) = story.refused.json["pending"]
    assert pending["waiting"] == ["south/0"]
    assert "shard south/0 has other settings than the coordinator" in pending["reason"]


def test_the_old_update_is_nowhere_in_the_superlinks_folder(story):
    assert story.held_before == ["coordinator.db"]
    assert story.held_after == story.held_at_rest == []


def test_an_id_never_reaches_the_coordinator_and_leaves_the_hospital_with_the_erasure(story):
    root = story.consortium.root
    assert files_holding(root / "coordinator", b"patient-0") == []
    assert files_holding(root / "north", b"patient-0004") == ["site.db"]
    assert files_holding(root / "north", FIRST.encode()) == []


def test_a_node_runs_its_own_app_whatever_the_superlink_sends(story):
    assert "answered with ['header']" in story.other_log
    assert not (story.consortium.root / "ran").exists()
    apps = story.consortium.root / "north" / "flower" / "apps"
    assert len(list(apps.iterdir())) == 1
    assert {path.name for path in apps.rglob("*") if path.is_file()} == {"pyproject.toml"}


def test_the_control_api_needs_the_token(story):
    assert [one["/v1/control/list-nodes"] for one in (story.direct, story.tokenless)] == [200, 403]


@pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="only root can act as another user"
)
def test_a_nodes_helper_port_refuses_another_user(story):
    assert story.helper_api == [401, 403]


def test_everything_listens_on_loopback_only(story):
    assert {address.ip for address in story.listening} == {"127.0.0.1"}


def test_a_signal_stops_all_that_a_command_started(story):
    for status, started, left in story.stops:
        assert (status, left) == (0, []) and started >= 2


@pytest.mark.skipif(find_nginx() is None, reason="needs nginx: apt install nginx-light")
def test_the_proxy_passes_the_fleet_api_and_closes_the_control_api(story):
    assert story.proxied == {**dict.fromkeys(CLOSED, 403), "/v1/fleet/pull-messages": 401}
