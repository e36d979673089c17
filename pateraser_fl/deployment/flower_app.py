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


def flower_app() -> dict[str, Any]:
    """The `[tool.flwr.app]` of the project's pyproject.toml, which an installed package does not have."""
    apps = "pateraser_fl.deployment.apps"
    return {
        "publisher": "pateraser",
        "fab-include": ["/pyproject.toml"],
        "components": {"serverapp": f"{apps}:server", "clientapp": f"{apps}:client"},
        "config": {"action": "resume", "shard": "", "ticket": "", **RoundLimits().config()},
    }


def project_file() -> str:
    """A pyproject.toml for that app alone."""
    project = {
        "name": "pateraser-fl",
        "version": "1.0.0",
        "description": "PatEraser-FL",
        "license": "",
    }
    return tomli_w.dumps({"project": project, "tool": {"flwr": {"app": flower_app()}}})
