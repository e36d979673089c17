"""How a federation reaches its nodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from flwr.serverapp import Grid

from pateraser_fl.federation.site import SiteOpener
from pateraser_fl.learning.method import ShardId


@dataclass(frozen=True, eq=False)
class Link:
    """A Flower grid, and which of its nodes is which shard.

    Attributes:
        timeout: how many seconds a round waits for its replies.
        bytes_moved: the running total in both directions, where the grid counts it.
    """

    grid: Grid
    nodes: Mapping[ShardId, int]
    timeout: float = 600.0
    bytes_moved: Callable[[], int] | None = None


class Runtime(Protocol):
    def connect(self, open_site: SiteOpener, shards: Sequence[ShardId]) -> Link:
        """Have a node for each shard run the `ClientApp`. Called again when the sites change."""

    def close(self) -> None:
        """Stop whatever `connect` started."""
