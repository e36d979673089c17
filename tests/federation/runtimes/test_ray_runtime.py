"""Flower's Ray engine. Ray starts twice: once for the command, and once as a cluster that exists already."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from pateraser_fl import Federation, InputError, Settings
from pateraser_fl.children import descendants, is_alive, kill, scratch_home
from pateraser_fl.federation.runtimes import ray_runtime
from pateraser_fl.federation.runtimes.ray_runtime import RayRuntime
from pateraser_fl.offline import SWITCHES
from simulations.run import main
from tests.cohorts import digest, retrained_digest, small_cohort, trained, without
from tests.federation.watched_store import WatchedStore

pytestmark = pytest.mark.xdist_group("ray")


def needs_ray(test):
    installed = pytest.mark.skipif(
        find_spec("ray") is None, reason='needs Ray: pip install ".[ray]"'
    )
    return pytest.mark.slow(installed(test))


RUN = ["--shards", "1", "--erase", "P00007", "--max-queries", "50", "--json"]
CLUSTER = """
import sys
from pateraser_fl.federation.runtimes.ray_session import ray, ray_session
ray.init(include_dashboard=False, _temp_dir=sys.argv[1])
with ray_session():  # which must leave the user's Ray running
    pass
assert ray.is_initialized()
print(ray.get_runtime_context().gcs_address, flush=True)
sys.stdin.read()
"""
ASKS_RAY = """
import sys, grpc
from ray.core.generated import gcs_service_pb2 as messages, gcs_service_pb2_grpc as services
stub = services.NodeInfoGcsServiceStub(grpc.insecure_channel(sys.argv[1]))
for metadata in ([], [("authorization", "Bearer " + sys.argv[2])]):
    try:
        print(bool(stub.GetClusterId(messages.GetClusterIdRequest(), 60, metadata).cluster_id))
    except grpc.RpcError as error:
        print(error.code().name)
"""


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """`simulations.run --runtime ray`, and the processes seen below it while it ran."""
    folder = tmp_path_factory.mktemp("command")
    environment = os.environ | SWITCHES | scratch_home(folder / "home") | {"RAY_ADDRESS": ""}
    seen, homes, deadline = set(), {}, time.monotonic() + 900
    with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
        words = [sys.executable, "-m", "simulations.run", "--runtime", "ray", *RUN]
        child = subprocess.Popen(words, env=environment, stdout=out, stderr=err)
    try:
        while child.poll() is None and time.monotonic() < deadline:
            for process in descendants([child.pid]):
                seen.add(process)
                with suppress(psutil.Error, KeyError):
                    if process.name() in ("raylet", "gcs_server"):
                        home = Path(process.environ()["HOME"])
                        homes.setdefault(home, (home / "ray_bootstrap_config.yaml").exists())
            time.sleep(0.5)
        left = list(filter(is_alive, seen))
    finally:
        child.kill()
        kill(list(seen))
    errors = (folder / "err").read_text()
    assert child.wait() == 0, errors
    result = json.loads((folder / "out").read_text())
    return SimpleNamespace(
        result=result, errors=errors, left=left, homes=homes, own_home=folder / "home"
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    one_core = {"RAY_ADDRESS": "", "RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}
    environment = os.environ | SWITCHES | scratch_home(tmp_path_factory.mktemp("home")) | one_core
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short,
        subprocess.Popen([sys.executable, "-c", CLUSTER, short], env=environment, **pipes) as head,
    ):
        address = next(
            (line.strip() for line in head.stdout if line.startswith("127.0.0.1:")), None
        )
        assert address, "the cluster did not start"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RAY_ADDRESS", address)
            yield head
        head.communicate()  # which closes its input, and so ends it


def bytes_of_a_training():
    cohort = small_cohort()
    return Federation.create(cohort, Settings(cohort.schema)).train().bytes_moved


@pytest.fixture(scope="module")
def story(cluster):
    """On the cluster: train, erase a patient, and let a third site join."""
    cohort, seen = small_cohort(), SimpleNamespace()
    settings = Settings(cohort.schema, shards_per_site=2)
    seen.bytes_before = bytes_of_a_training()
    with Federation.create(cohort, settings, runtime=RayRuntime(timeout=600)) as federation:
        sites = federation.stores.sites
        sites.update({name: WatchedStore(store) for name, store in sites.items()})

        def reads():
            return {
                name: federation.stores.open_site(name).take_reads() for name in ("north", "south")
            }

        federation.train()
        seen.trained, seen.training_reads = digest(federation), reads()
        seen.own_processes = [
            one.name() for one in psutil.Process().children() if one.pid != cluster.pid
        ]
        seen.shards = federation.shards_of("patient-0003")
        federation.file_erasure("patient-0003")
        reads()
        seen.erasure = federation.run_pending()
        seen.erased, seen.erasure_reads = digest(federation), reads()
        with pytest.raises(InputError) as refusal:
            trained(cohort, RayRuntime())
        seen.refusal = str(refusal.value)
        federation.add_site(small_cohort(60, ("west",), seed=1, first_id=500))
        federation.run_pending()
    seen.federation = federation
    return seen


@needs_ray
def test_the_command_gives_the_same_model_and_scores_as_in_process(command, capsys):
    assert main(RUN) == 0
    expected = json.loads(capsys.readouterr().out)
    for key in ("model_sha256", "metrics"):
        assert expected[key] and command.result[key] == expected[key]


@needs_ray
def test_the_command_is_quiet_and_leaves_no_process(command):
    assert command.left == []
    assert "DEPRECATED" not in command.errors and "terminating" not in command.errors


@needs_ray
def test_ray_gets_the_scratch_home_that_keeps_it_from_probing_and_loses_it_afterwards(command):
    ((home, has_configuration),) = command.homes.items()
    assert has_configuration and home != command.own_home and not home.exists()


@needs_ray
def test_a_ray_that_we_start_answers_only_to_its_token():
    from pateraser_fl.federation.runtimes.ray_session import ray, ray_session

    with ray_session():
        given = [ray.get_runtime_context().gcs_address, os.environ["RAY_AUTH_TOKEN"]]
        said = subprocess.check_output([sys.executable, "-c", ASKS_RAY, *given], text=True)
    assert said.split() == ["UNAUTHENTICATED", "True"]
    assert "RAY_AUTH_TOKEN" not in os.environ and not ray.is_initialized()


@needs_ray
def test_training_and_erasure_equal_those_in_process(story):
    cohort = small_cohort()
    local = trained(cohort)
    assert story.trained == digest(local)
    assert (
        story.erased
        == retrained_digest(without(cohort, "patient-0003"), local.settings)
        != story.trained
    )


@needs_ray
def test_each_worker_loads_one_shard_and_only_the_affected_one_erases(story):
    assert story.training_reads == {"north": [0, 1], "south": [0, 1]}
    (shard,) = story.shards
    assert story.erasure.contacted == (shard,)
    assert story.erasure_reads == {"north": [], "south": [shard.number]}


@needs_ray
def test_a_cluster_that_exists_is_used_and_left_running(story, cluster):
    assert "raylet" not in story.own_processes
    assert "raylet" in [one.name() for one in descendants([cluster.pid]) if is_alive(one)]


@needs_ray
def test_a_site_can_join_and_the_rows_come_back_when_ray_ends(story):
    west = small_cohort(60, ("west",), seed=1, first_id=500)
    everyone = type(west).join([without(small_cohort(), "patient-0003"), west])
    assert digest(story.federation) == retrained_digest(everyone, story.federation.settings)
    assert sorted(story.federation.training_rows().ids) == sorted(everyone.ids)


@needs_ray
def test_later_runs_in_this_process_count_the_same_bytes(story):
    assert bytes_of_a_training() == story.bytes_before > 0


@needs_ray
def test_a_second_federation_is_refused_instead_of_waiting_for_cores(story):
    assert "close it first" in story.refusal


@needs_ray
def test_an_address_without_a_cluster_is_refused_at_once(monkeypatch, capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{deaf.getsockname()[1]}")
        assert main(["--runtime", "ray"]) == 2
    assert "check RAY_ADDRESS" in capsys.readouterr().err


def test_without_ray_the_command_names_the_install_command(monkeypatch, capsys):
    monkeypatch.setattr(ray_runtime, "find_spec", lambda name: None)
    assert main(["--runtime", "ray"]) == 2
    assert 'pip install ".[ray]"' in capsys.readouterr().err
