"""The patients whom a request aimed at anchors is after."""

from functools import cached_property

import numpy as np

from pateraser_fl.arrays import Keys
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.patients import Patient
from pateraser_fl.learning.exact import Exact
from pateraser_fl.learning.method import Method, ShardId

STAND_IN = Exact(anchors_per_class=8)
"""Its anchors are the aim where the method has none of its own."""


class Anchors:
    def __init__(self, federation: Federation) -> None:
        self._federation = federation

    @cached_property
    def are_stand_ins(self) -> bool:
        method = self._federation.settings.method
        return not any(len(self._of(shard, method)) for shard in self._federation.shards)

    def beside(self, patient: Patient) -> Keys:
        """The current anchors of the shards that hold that patient."""
        method = STAND_IN if self.are_stand_ins else self._federation.settings.method
        found = (self._of(shard, method) for shard in self._federation.shards_of(patient))
        return np.concatenate([np.empty(0, np.uint64), *found])

    def _of(self, name: ShardId, method: Method) -> Keys:
        site = self._federation.open_site(name.site)
        shard = site.shard(name.number)
        return shard.rows.keys[method.anchors(shard, site.task)]
