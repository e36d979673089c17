"""How a federation reaches its nodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from flwr.serverapp import Grid

from pateraser_fl.learning.shard import ShardId


@dataclass(frozen=True, eq=False)
class Link:
    """A Flower grid, and which of its nodes is which shard.

    Attributes:
        timeout: how many seconds a round waits for its replies.
        bytes_moved: the running total in both directions, where the grid counts it.
        attached: records that go with every message that has a header.
    """

    grid: Grid
    nodes: Mapping[ShardId, int]
    timeout: float = 600.0
    bytes_moved: Callable[[], int] | None = None
    attached: Mapping[str, Any] = field(default_factory=dict)


class Runtime(Protocol):
    """Where the clients run."""

    def connect(self, open_site: Any, shards: Sequence[ShardId]) -> Link:
        """Have a node for each shard run the `ClientApp`. Called again when the sites change.

        `open_site` is the federation's `SiteOpener`.
        """

    def close(self) -> None:
        """Stop whatever `connect` started."""
