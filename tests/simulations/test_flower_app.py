"""`flwr run .`, as the manual gives it."""

import os
import re
import shutil
import subprocess
import sysconfig
import time
import tomllib
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest

from pateraser_fl import Exact, InProcessRuntime, InputError, TrainingError
from pateraser_fl.children import descendants, is_alive, kill, wait_while
from pateraser_fl.deployment.addresses import free_ports
from pateraser_fl.offline import SWITCHES
from simulations import flower_app

PROJECT = Path(__file__).parents[2]
CONFIG = tomllib.loads((PROJECT / "pyproject.toml").read_text("utf-8"))["tool"]["flwr"]["app"][
    "config"
]
SAME = "gives the same model, bit for bit"


@dataclass(eq=False)
class Nodes(InProcessRuntime):
    nodes: int = 2

    def count_nodes(self):
        return self.nodes


class Remembering(Exact):
    def local_update(self, shard, task):
        if shard.removed is not None:
            shard = replace(shard, rows=shard.rows.join([shard.rows, shard.removed]))
        return super().local_update(shard, task)


def test_the_environment_file_has_every_switch():
    exported = dict(re.findall(r"^export (\w+)=(.*)$", (PROJECT / ".flower.env").read_text(), re.M))
    assert exported.items() > SWITCHES.items()


@pytest.mark.slow
def test_any_number_of_nodes_erase_and_a_method_that_does_not_fails_the_run(capsys):
    flower_app.simulate(CONFIG | {"set": "mask=2"}, Nodes(nodes=6))
    printed = capsys.readouterr().out
    assert "AUROC at university-6" in printed and printed.count("Erased") == 3 and SAME in printed
    with pytest.raises(TrainingError, match="does not equal retraining"):
        flower_app.simulate(CONFIG | {"method": f"{__name__}:Remembering"}, Nodes(nodes=1))


@pytest.mark.parametrize(
    ("changed", "words"),
    [({"erase": -1}, "'erase'"), ({"set": "masq=2"}, "no setting"), ({"action": "train"}, "start")],
)
def test_a_wrong_run_configuration_is_refused(changed, words):
    with pytest.raises(InputError, match=words):
        flower_app.main(CONFIG | changed, grid=None)


@pytest.mark.slow
@pytest.mark.xdist_group("ray")
def test_the_manuals_commands_simulate_on_loopback(tmp_path, capsys):
    pytest.importorskip("ray")
    script = re.search(r"```sh\n(.*?)```", (PROJECT / "docs/ray.md").read_text("utf-8"), re.S)[1]
    for name in ("pyproject.toml", ".flower.env"):
        shutil.copy(PROJECT / name, tmp_path)
    port, control = free_ports(2)
    environment = os.environ | {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.defpath]),
        "PYTHONPATH": str(PROJECT),
        "RAY_ADDRESS": "local",
        "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(port),
        "FLWR_LOCAL_CONTROL_API_PORT": str(control),
    }
    with (tmp_path / "log").open("w") as log:
        shell = subprocess.Popen(
            ["sh", "-ec", script], cwd=tmp_path, env=environment, stdout=log, stderr=log
        )
    started, superlinks, hosts, homes = set(), set(), set(), set()
    deadline = time.monotonic() + 900
    try:
        while shell.poll() is None and time.monotonic() < deadline:
            # The SuperLink outlives the command that started it.
            for process in descendants([shell.pid, *(one.pid for one in superlinks)]):
                started.add(process)
                with suppress(psutil.Error, KeyError):
                    ends = [
                        end for one in process.net_connections() for end in (one.laddr, one.raddr)
                    ]
                    hosts |= {end.ip.removeprefix("::ffff:") for end in ends if end}
                    if process.name().startswith("flower-superlin"):
                        superlinks.add(process)
                    if process.name() == "raylet":
                        homes.add(process.environ()["HOME"])
            time.sleep(1)
        printed = (tmp_path / "log").read_text("utf-8")
        assert shell.poll() == 0 and printed.count(SAME) == 2, printed
        (superlink,) = superlinks
        assert f"Stop it with: kill {superlink.pid}\n" in printed
        superlink.terminate()
        wait_while(lambda: any(map(is_alive, started)), 60)
        assert not any(map(is_alive, started))
    finally:
        shell.kill()
        kill(list(started))

    assert hosts and all(ip_address(host).is_loopback for host in hosts)
    assert homes == {str(tmp_path / ".flwr")}
    assert (tmp_path / ".flwr" / "ray_bootstrap_config.yaml").exists()
    assert printed.count("train.erase: 1 sent") >= 3 and "train.step: 5 sent" in printed
    flower_app.simulate(CONFIG, Nodes())
    assert all(line in printed for line in capsys.readouterr().out.splitlines())
