"""What a federation enforces so that the ε of method `private` holds. Other methods pass untouched.

A simulation has no guarantee, since its noise follows from the seed, so nothing stops one.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from pateraser_fl.arrays import NOBODY, Bools, Keys
from pateraser_fl.data.spelling import listed
from pateraser_fl.errors import InputError
from pateraser_fl.federation.site import Site
from pateraser_fl.learning.rows import Rows, Selection
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.learning.update import Update
from pateraser_fl.methods.method import Method
from pateraser_fl.methods.private.method import INFERRED_SCHEMA, Private
from pateraser_fl.methods.private.versions import ended_versions
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import CoordinatorState, Receipt

_NOTICE_SHARE = 0.2
"""Notice is given once no more than this share of a shard's releases is left."""


def public_settings(settings: Settings) -> Settings:
    """The settings for a new federation. Under `private` they lose the scale and the mask levels.

    Raises:
        InputError: the columns, categories or classes were inferred.
    """
    if _protecting(settings) is None:
        return settings
    schema = settings.schema
    if schema.inferred:
        raise InputError(INFERRED_SCHEMA)
    # The method finds its own scale from noisy sums. One in the schema may stem from a run on the patients.
    columns = tuple(replace(column, centre=None, spread=None) for column in schema.columns)
    return replace(settings, schema=replace(schema, columns=columns, shares={}), mask_levels={})


def require_first_account(settings: Settings, state: CoordinatorState, site: str) -> None:
    """Refuse a site that has withdrawn: with a new account, its patients would spend their ε again."""
    if _protecting(settings) is not None and site in state.withdrawn_sites():
        raise InputError(
            f"Site {site!r} has withdrawn, and under method private it cannot join again: its patients have "
            "spent their epsilon and delta in this federation, and would spend them a second time."
        )


def require_few_sites(
    settings: Settings,
    arriving: Mapping[str, Rows | Selection],
    sites: Iterable[Site],
    state: CoordinatorState,
) -> None:
    """Refuse rows that would give a patient an account at more sites than the noise pays for.

    Only shared ids show that two sites have the same patient. A site that has withdrawn took its ids with
    it, so it counts for everyone.

    Args:
        arriving: the new rows, by site.
        sites: the sites that the federation has now.
    """
    method = _protecting(settings)
    if method is None or not settings.shared_ids:
        return
    keys = np.unique(np.concatenate([NOBODY, *(rows.keys for rows in arriving.values())]))
    before = {site.name: _has_held(site, keys) for site in sites}
    after = before | {
        name: np.isin(keys, rows.keys, kind="sort") | before.get(name, False)
        for name, rows in arriving.items()
    }
    withdrawn = sorted(state.withdrawn_sites())
    accounts = np.sum(list(after.values()), axis=0)
    grows = accounts > np.sum(list(before.values()), axis=0)
    accounts += len(withdrawn)
    over = grows & (accounts > method.sites_per_patient)
    if over.any():
        counted = (
            f" (the withdrawn {listed(withdrawn)} may have held any of them)" if withdrawn else ""
        )
        raise InputError(
            f"Method private pays for sites_per_patient={method.sites_per_patient}, and {over.sum():,} of "
            f"these patients would have had rows at more sites{counted}; leave them out, or set up with "
            f"--set sites_per_patient={accounts[over].max()}, which adds noise."
        )


def ended_accounts(
    method: Method,
    state: CoordinatorState,
    receipts: Iterable[Receipt],
) -> list[ShardId]:
    """The shards that carried out those requests and may send no more updates."""
    if not isinstance(method, Private):
        return []
    asked = {shard for receipt in receipts for shard in receipt.shards}
    return sorted(asked.intersection(state.silent_shards))


def account_notices(method: Method, updates: Mapping[ShardId, Update | None]) -> list[str]:
    """A warning for the accounts that have ended, and one for those that soon will."""
    if not isinstance(method, Private):
        return []
    ended = sorted(shard for shard, update in updates.items() if update is None)
    left = {
        shard: int(update.arrays["releases_left"])
        for shard, update in updates.items()
        if update is not None and "releases_left" in update.arrays
    }
    ending = sorted(
        (count, shard) for shard, count in left.items() if count <= _NOTICE_SHARE * method.releases
    )
    notices = []
    if ended:
        notices.append(
            f"The privacy account of {listed(list(map(str, ended)))} has ended. Requests are still carried "
            "out there, but the model no longer learns from those patients."
        )
    if ending:
        counts = listed([f"{shard}: {count:,}" for count, shard in ending])
        notices.append(
            f"Few of the {method.releases:,} private releases are left ({counts}). After its last one a "
            "shard leaves the model for good; a batch of requests spends only one."
        )
    return notices


def _protecting(settings: Settings) -> Private | None:
    """The method, if it gives these patients a guarantee."""
    if isinstance(settings.method, Private) and not settings.simulated:
        return settings.method
    return None


def _has_held(site: Site, keys: Keys) -> Bools:
    """Which of those patients the site's shards hold, or held before an erasure or a removal."""
    held = np.zeros(len(keys), bool)
    for slot, at in site.candidates(keys).items():
        if slot < 0:
            continue
        memory = site.store.memory(slot)
        counts_versions = "salt" in memory
        gone = (
            ended_versions(memory, keys[at]) > 0 if counts_versions else site.store.erased(keys[at])
        )
        held[at] = gone | site.store.rows(slot).holds(keys[at])
    return held
