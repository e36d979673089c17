"""The method of a federation that only finds patients."""

from dataclasses import dataclass

from pateraser_fl import Exact, Task


@dataclass(frozen=True)
class Untrained(Exact):
    """It refuses no event, as `exact` does, but sends no update, so no table is too wide for it."""

    max_columns = None

    def update_shapes(self, task: Task) -> dict[str, tuple[int, ...]]:
        return {}
