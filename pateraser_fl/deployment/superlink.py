"""The coordinator's SuperLink: starting it, and the nodes that it accepts."""

import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

import tomli_w

from pateraser_fl.children import wait_while
from pateraser_fl.deployment.addresses import accepts_connections, require_free
from pateraser_fl.deployment.coordinator import CoordinatorFolder
from pateraser_fl.deployment.flower_app import PROJECT_FILE
from pateraser_fl.deployment.processes import Process, guarded
from pateraser_fl.deployment.proxy import NGINX_FILE, proxy_command, proxy_configuration
from pateraser_fl.federation.runtimes.control import ControlApi
from pateraser_fl.offline import SWITCHES
from pateraser_fl.storage.files import write_private

FOLDER_VARIABLE = "PATERASER_COORDINATOR"
"""Tells the `ServerApp` where its state is. A run's configuration would be sent to the nodes."""
START_SECONDS = 300
CONNECTION_NAME = "pateraser"
_TOKEN = "tls/control-token"


def control_api(folder: CoordinatorFolder) -> ControlApi:
    """The API of that folder's SuperLink."""
    file = folder.path / _TOKEN
    token = file.read_text(encoding="ascii") if file.exists() else "none"
    return ControlApi(str(folder.superlink), folder.authority, token)


@contextmanager
def running_superlink(folder: CoordinatorFolder, *, proxy: bool = True) -> Iterator[list[Process]]:
    """The SuperLink with the admitted nodes registered, and nginx before it if the address needs that.

    It gets no `--database`, whose write-ahead log would keep old updates. That is why each start registers.
    """
    nginx = proxy_command(folder.path) if proxy and folder.needs_proxy else None
    require_free(folder.superlink.port)
    if nginx:
        require_free(folder.address.port)
    folder.write_invitation()
    _write_configuration(folder)
    command = [
        *guarded("superlink", folder.path / _TOKEN),
        *("--host", folder.superlink.host, "--port", str(folder.superlink.port)),
        *("--ssl-ca-certfile", str(folder.authority), "--ssl-certfile", str(folder.certificate)),
        *("--ssl-keyfile", str(folder.key), "--enable-supernode-auth"),
        "--disable-runtime-dependency-installation",
    ]
    environment = folder.environment() | {FOLDER_VARIABLE: str(folder.path)}
    with Process("The SuperLink", command, environment, folder.log("superlink")) as superlink:
        superlink.wait_until(lambda: online_nodes(folder) is not None, START_SECONDS)
        register_nodes(folder)
        if not nginx:
            yield [superlink]
            return
        with Process("nginx", nginx, environment, folder.log("nginx")) as front:
            front.wait_until(lambda: accepts_connections(folder.address.port), START_SECONDS)
            yield [superlink, front]


def watch(processes: list[Process]) -> None:
    """Raise `ProcessError` as soon as one of them stops."""
    wait_while(lambda: all(process.running for process in processes))
    for process in processes:
        process.require_running()


def register_nodes(folder: CoordinatorFolder) -> None:
    """Make the running SuperLink accept exactly the admitted nodes, each under its shard's name."""
    control_api(folder).accept_only({(str(shard), key) for shard, key in folder.admitted().items()})


def online_nodes(folder: CoordinatorFolder) -> set[str] | None:
    """The names of the nodes that are connected; None if the SuperLink is not running."""
    return control_api(folder).online()


def _write_configuration(folder: CoordinatorFolder) -> None:
    """What `flwr` and nginx read. It is written at each start, so the folder may be moved."""
    write_private(folder.path / "app" / "pyproject.toml", PROJECT_FILE)
    if not (folder.path / _TOKEN).exists():
        write_private(folder.path / _TOKEN, secrets.token_hex(32))
    write_private(folder.flower_home / "credentials.yaml", control_api(folder).credentials())
    connection = {"address": str(folder.superlink), "root-certificates": str(folder.authority)}
    connections = {"superlink": {"default": CONNECTION_NAME, CONNECTION_NAME: connection}}
    write_private(folder.flower_home / "config.toml", tomli_w.dumps(connections))
    variables = {**SWITCHES, "FLWR_HOME": str(folder.flower_home)}
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    write_private(folder.path / "flower.env", exports)
    if folder.needs_proxy:
        write_private(
            folder.path / NGINX_FILE, proxy_configuration(folder.address, folder.superlink)
        )
