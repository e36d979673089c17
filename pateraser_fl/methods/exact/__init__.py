"""Method `exact`: `method` ties a shard's side, `local`, to the server's, `aggregation`."""

from pateraser_fl.methods.exact.method import Exact

__all__ = ["Exact"]
