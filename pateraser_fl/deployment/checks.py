"""What the coordinator has found out about stores that were restored from a backup, its own included."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from pateraser_fl.federation.coordinator import Coordinator
from pateraser_fl.federation.link import Link
from pateraser_fl.federation.messages import CHECK, Header, Traffic, read_progress
from pateraser_fl.federation.site import lacking
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.storage.records import CoordinatorState, Progress


@dataclass(frozen=True)
class StoreChecks:
    """Kept in the coordinator's store, so that a finding outlasts the node's going offline.

    Shards are given by name.

    Attributes:
        count: of the checks that were meant for every node, by which a command knows that its own has run.
        unchecked: why, for each shard that gave the last of those no answer.
        behind: the tickets that a shard's store lacked when it last answered.
        awaited: the shards that have not answered since the coordinator was found to be restored.
        disowned: the tickets that a node did not know in the last round.
    """

    count: int = 0
    unchecked: Mapping[str, str] = field(default_factory=dict)
    behind: Mapping[str, list[str]] = field(default_factory=dict)
    awaited: list[str] = field(default_factory=list)
    disowned: list[str] = field(default_factory=list)

    def after_asking(
        self,
        coordinator: Coordinator,
        link: Link,
        *,
        everyone: bool = True,
    ) -> "StoreChecks":
        """Ask the link's nodes for their tickets, and file again what either side has lost."""
        completed = coordinator.state.completed()
        headers = [
            Header(shard, coordinator.settings.fingerprint(shard.site), completed=completed[shard])
            for shard in sorted(completed)
        ]
        failed: dict[ShardId, str] = {}
        behind = dict(self.behind)
        for shard, progress in Traffic(link).ask(headers, CHECK, read_progress, failed).items():
            if progress.lacks:
                behind[str(shard)] = list(progress.lacks)
            else:
                behind.pop(str(shard), None)
            catch_up(
                coordinator, shard, progress, reopened=() if progress.lacks else completed[shard]
            )
        if not everyone:
            return replace(self, behind=behind)
        unchecked = {str(shard): failed[shard] for shard in sorted(failed)}
        restored = _coordinator_was_restored(coordinator.state)
        awaited = [shard for shard in unchecked if restored or shard in self.awaited]
        return StoreChecks(self.count + 1, unchecked, behind, awaited, self.disowned)

    def without(self, site: str) -> "StoreChecks":
        """After that hospital's withdrawal."""
        behind = {shard: lacks for shard, lacks in self.behind.items() if _site_of(shard) != site}
        return replace(
            self, behind=behind, awaited=[one for one in self.awaited if _site_of(one) != site]
        )

    def lacks(self) -> dict[str, list[str]]:
        """By hospital, the tickets that its store lacks."""
        by_site: dict[str, dict[str, None]] = {}
        for shard, tickets in self.behind.items():
            by_site.setdefault(_site_of(shard), {}).update(dict.fromkeys(tickets))
        return {site: list(tickets) for site, tickets in by_site.items()}

    def model_in_doubt(self, state: CoordinatorState) -> bool:
        """Whether the model may lack changes that were called done before a backup was put back."""
        return bool(self.awaited) or any(ticket.recovered for ticket in state.tickets.values())

    def problems(self, state: CoordinatorState, folder: object) -> list[str]:
        """Each finding as a sentence, with the way forward."""
        found = [behind_message(site, tickets) for site, tickets in self.lacks().items()]
        resume = f"run `pateraser coordinator resume {folder}`"
        if self.awaited:
            found.append(
                "The coordinator was restored from an older backup, so the model may hold erased patients of "
                f"{', '.join(self.awaited)}, which could not be asked since; start those nodes and {resume}, "
                "or `withdraw` their hospitals."
            )
        elif self.model_in_doubt(state):
            found.append(
                f"A store was restored from an older backup, so the model is not current; {resume}."
            )
        return found


def catch_up(
    coordinator: Coordinator, shard: ShardId, progress: Progress, reopened: Collection[str] = ()
) -> None:
    """File again what a shard has carried out and the coordinator has no receipt for, as after a restore.

    `reopened` tickets are filed despite their receipt: see `DeployedSite.progress`.
    """
    done = {receipt.ticket for receipt in coordinator.state.receipts if shard in receipt.shards}
    for ticket, (kind, filed) in sorted(progress.ahead.items(), key=lambda item: item[1][1]):
        if ticket in reopened or ticket not in done:
            coordinator.file(
                ticket,
                kind,
                [shard],
                filed,
                recovered=True,
                reason="a store was restored from an older backup, and the model has yet to catch up",
                notes=(
                    "This request was carried out again after a store had been restored from an older "
                    "backup.",
                ),
            )


def behind_message(site: str, tickets: list[str]) -> str:
    """What to do about a hospital whose store lacks those tickets."""
    return (
        f"The store of hospital {site!r} {lacking(tickets)}. It may hold erased patients, so it is not used; "
        "put its newer copy back, or have the coordinator `withdraw` the hospital, and set it up in a new "
        "folder with --previous, from an export without the patients of those tickets."
    )


def _coordinator_was_restored(state: CoordinatorState) -> bool:
    """A ticket that only its hospital had lost is filed again too, but has an earlier receipt."""
    done = {(receipt.ticket, shard) for receipt in state.receipts for shard in receipt.shards}
    recovered = (ticket for ticket in state.tickets.values() if ticket.recovered)
    return any((ticket.id, shard) not in done for ticket in recovered for shard in ticket.shards)


def _site_of(shard: str) -> str:
    return shard.rpartition("/")[0]
