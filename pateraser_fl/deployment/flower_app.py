"""The project that `flwr run` is given, and the keys of its run configuration."""

from dataclasses import dataclass
from typing import Any

import tomli_w


@dataclass(frozen=True)
class RoundLimits:
    """How patient a round is.

    Attributes:
        wait: seconds for the nodes that it needs to come online.
        timeout: seconds for their replies.
        leave_out: see `Coordinator.run`.
    """

    wait: int = 30
    timeout: int = 600
    leave_out: bool = False

    def config(self) -> dict[str, Any]:
        """The same as keys of the run configuration."""
        return {"wait": self.wait, "timeout": self.timeout, "leave-out": self.leave_out}


DEFAULT_CONFIG = {"action": "resume", "shard": "", "ticket": "", **RoundLimits().config()}
PROJECT_FILE = f"""\
[project]
name = "pateraser-fl"
version = "1.0.0"
description = "PatEraser-FL"
license = ""

[tool.flwr.app]
publisher = "pateraser"
fab-include = ["/pyproject.toml"]

[tool.flwr.app.components]
serverapp = "pateraser_fl.deployment.apps:server"
clientapp = "pateraser_fl.deployment.apps:client"

[tool.flwr.app.config]
{tomli_w.dumps(DEFAULT_CONFIG)}"""
"""A pyproject.toml for that app alone, since an installed package has none."""
