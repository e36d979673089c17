"""Retraining from the stored rows, without changing anything: the check of what a federation holds."""

from dataclasses import replace

from pateraser_fl.errors import TrainingError
from pateraser_fl.federation.messages import BadReplyError, Traffic
from pateraser_fl.federation.rounds import RoundServer
from pateraser_fl.federation.runtimes.in_process import InProcessRuntime
from pateraser_fl.federation.site import SiteOpener
from pateraser_fl.federation.strategy import aggregate
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.storage.records import UpdateTable
from pateraser_fl.storage.stores import SiteStore, Stores


def replay(open_site: SiteOpener, shards: list[ShardId]) -> Model | None:
    """The model of those shards' stored rows, given the partition and the scaler; None if they give none."""
    settings = open_site.settings
    task = open_site.task
    try:
        model = None
        speaking = shards
        if not settings.method.needs_removed_rows:
            updates = UpdateTable({one: open_site(one.site).replay(one.number) for one in shards})
            model = aggregate(settings.method, updates, task)
            speaking = updates.speaking
        if settings.method.has_rounds:
            traffic = _to_copies(open_site, shards)
            model = RoundServer(settings, task, traffic, speaking, base=model).run(None)
    except (TrainingError, BadReplyError):
        return None
    return model


def _to_copies(open_site: SiteOpener, shards: list[ShardId]) -> Traffic:
    """Nodes on the same rows, so that the real ones get no message and keep their memory to themselves."""
    method = open_site.settings.method
    copies = Stores()
    for site in open_site.sites:
        store = copies.sites[site.name] = SiteStore(site.task.n_columns)
        for number in range(site.n_shards):
            shard = site.shard(number)
            # Rounds that follow the updates may need what `local_update` left.
            memory = shard.memory
            if method.needs_removed_rows:
                memory = {key: memory[key] for key in method.given if key in memory}
            store.put_rows(number, shard.rows)
            store.put_memory(number, memory)
    return Traffic(InProcessRuntime().connect(replace(open_site, stores=copies), shards))
