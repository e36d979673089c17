"""Both apps on an in-process grid, in place of the SuperLink and its nodes."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from pateraser_fl import InProcessRuntime, TrainingError
from pateraser_fl.deployment import apps, runs, superlink
from pateraser_fl.deployment.coordinator import CoordinatorFolder
from pateraser_fl.deployment.flower_app import DEFAULT_CONFIG
from pateraser_fl.federation.runtimes.in_process import InProcessGrid


class StandIn:
    """Runs the `ServerApp`'s function on the admitted nodes.

    Attributes:
        down, mute: the hospitals whose nodes are not connected, and those whose nodes never reply.
        serves: the folder that a hospital's nodes open, if not their own.
    """

    def __init__(self, consortium):
        self.consortium, self.running = consortium, True
        self.down, self.mute, self.serves = set(), set(), {}
        self.runtime = InProcessRuntime(workers=1, record=True)

    def install(self, monkeypatch):
        """Have the coordinator's commands use it."""
        monkeypatch.setenv(superlink.FOLDER_VARIABLE, str(self.consortium.folder))
        monkeypatch.setattr(runs, "flwr_run", self._flwr_run)
        api = SimpleNamespace(online=self._online, accept_only=lambda wanted: None)
        monkeypatch.setattr(superlink, "control_api", lambda folder: api)
        return self

    def run(self, **config):
        shards, online = (
            dict(enumerate(self._admitted(), 100)),
            [one for one in self._nodes() if one.online],
        )

        def client(message, context):
            site, number = shards[context.node_id]
            folder = self.consortium.root / self.serves.get(site, site)
            context.node_config = {"folder": str(folder), "shard": number}
            return apps.client(message, context)

        self.runtime.offline = self.mute
        grid = InProcessGrid(client, shards, self.runtime)
        grid.get_nodes = lambda: online
        apps.coordinate(DEFAULT_CONFIG | config, grid)

    def messages(self):
        """The shard and type of each message since the last call."""
        log, self.runtime.log = self.runtime.log, []
        return [(str(one.shard), one.message.metadata.message_type) for one in log]

    def _online(self):
        return {one.name for one in self._nodes() if one.online} if self.running else None

    def _admitted(self):
        return CoordinatorFolder(self.consortium.folder).admitted()

    def _nodes(self):
        return [
            SimpleNamespace(
                node_id=node, name=str(shard), public_key=key, online=shard.site not in self.down
            )
            for node, (shard, key) in enumerate(self._admitted().items(), 100)
        ]

    def _flwr_run(self, folder, action, limits):
        self.limits, self.log = limits, []
        with suppress(TrainingError), pytest.MonkeyPatch.context() as patch:
            patch.setattr(apps, "print", self.log.append, raising=False)
            self.run(**limits.config() | {"action": action, "wait": 0})
