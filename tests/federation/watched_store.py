"""In a module of its own, so that a Ray actor can import it."""

from pateraser_fl.storage.stores import SiteStore


class WatchedStore(SiteStore):
    """Notes the slot of each read of rows."""

    def __init__(self, store):
        self.__dict__.update(vars(store), reads=[])

    def rows(self, slot):
        self.reads.append(slot)
        return super().rows(slot)

    def take_reads(self):
        reads, self.reads = sorted(self.reads), []
        return reads
