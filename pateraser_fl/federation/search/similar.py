"""Similar-patient search as Flower `query` rounds. It discloses query and matches, so sites opt in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from flwr.app import ConfigRecord
from numpy.typing import ArrayLike

from pateraser_fl.arrays import Floats, Keys
from pateraser_fl.data.schema import Column, Schema
from pateraser_fl.errors import InputError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.messages import MODEL, pack
from pateraser_fl.federation.patients import Patient, PatientRef
from pateraser_fl.federation.search.consent import ConsentingSites, checked_rows
from pateraser_fl.federation.search.found import Found, first_patients
from pateraser_fl.federation.search.node import QUERIES, SEARCH, SIMILAR
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows, concatenated
from pateraser_fl.learning.shard import ShardId

_CELLS_A_ROUND = 2**23
_TIE_DECIMALS = 9


@dataclass(frozen=True)
class Difference:
    """What one column adds to a match's squared distance.

    Attributes:
        share: its part of δᵀWδ, the sum of δⱼ(Wδ)ⱼ over its features. The shares of a match add up to 1; one
            is negative where the column offsets another. With an encoder, δⱼ is how far either patient
            moves on taking the other's value, which is the same where columns act separately.
        query, match: the two values; None if missing.
    """

    column: str
    share: float
    query: float | str | None
    match: float | str | None


@dataclass(frozen=True)
class Match:
    """A patient's nearest row.

    Attributes:
        differences: the columns that differ, the largest share first.
        time: to the event or to censoring; None where the schema has no time.
        carried: the text of each carried column; None if missing.
        features: (d,) the encoded row.
    """

    patient: Patient
    distance: float
    outcome: str
    differences: tuple[Difference, ...]
    time: float | None
    carried: Mapping[str, str | None] = field(hash=False)
    features: Floats = field(compare=False, repr=False)


@dataclass(frozen=True)
class Search:
    """The answer to one or more query rows.

    Attributes:
        matches: for each query row, the nearest patients in order.
        searched, not_opted_in: the sites that got the query, and those that did not.
        failed: the reason, for each shard that gave no valid reply. Its patients are missing from `matches`.
    """

    matches: tuple[tuple[Match, ...], ...]
    searched: tuple[str, ...]
    not_opted_in: tuple[str, ...]
    failed: Mapping[ShardId, str]


def similar_to_patient(federation: Federation, patient: PatientRef, k: int) -> Search:
    """The k other patients nearest to each of a stored patient's rows."""
    places = federation.locate(patient)
    parts = []
    for store_name, found in places.items():
        site = federation.open_site(store_name)
        if site.store.searchable():
            for slot, keys in found.items():
                rows = site.store.rows(slot)
                parts.append(rows.take(rows.belongs_to(keys)))
                break  # overlapping shards each hold the whole patient
    if not parts:
        raise InputError(
            f"Site {min(places)!r} has not opted in to the search, which would disclose its patient's row; "
            "opt it in with `pateraser opt-in`."
        )
    own = Rows.join(parts)
    return similar_to_rows(federation, own.features, k, besides=own.keys[:1])


def similar_to_rows(
    federation: Federation, rows: ArrayLike, k: int, besides: Keys | None = None
) -> Search:
    """The k patients nearest to each of (q, d) encoded rows, among the sites that have opted in.

    `besides` holds the key of a patient to pass over.
    """
    model = federation.require_model()
    schema = federation.settings.schema
    queries = checked_rows(federation, rows)
    if k < 1:
        raise InputError(f"The number of patients to find must be 1 or more, got {k}.")
    sites = ConsentingSites(federation)
    searched = set(sites.opted_in)
    shards = [shard for shard in federation.shards if shard.site in searched]
    # The sites are not told whose row the query is, so one more match makes up for that patient's own.
    wanted = min(k + (besides is not None), 2**31)
    step = max(1, _CELLS_A_ROUND // (max(len(shards), 1) * wanted * queries.shape[1]))
    asked = {MODEL: pack(model.to_arrays()), SEARCH: ConfigRecord({"k": wanted})}
    matches: list[tuple[Match, ...]] = []
    for start in range(0, len(queries), step):
        block = queries[start : start + step]
        read = partial(Found.from_reply, n_queries=len(block), schema=schema)
        asked[QUERIES] = pack({"rows": block})
        found = sites.ask(shards, SIMILAR, read, **asked).values()
        matches += _merged(federation, [part for part in found if len(part)], block, k, besides)
    for row in np.flatnonzero(~schema.have_values(queries)):
        matches[row] = ()  # nobody is similar to an empty row
    return Search(tuple(matches), sites.opted_in, sites.not_opted_in, sites.failed)


def _merged(
    federation: Federation, parts: list[Found], queries: Floats, k: int, besides: Keys | None
) -> list[tuple[Match, ...]]:
    """The best k of all the shards' matches, with ties in the order of the patients' keys."""
    if not parts:
        return [()] * len(queries)
    settings = federation.settings
    model = federation.require_model()
    found = Found(**concatenated(parts))
    keys = np.empty(len(found.ids), np.uint64)
    for site in set(found.sites):
        at = found.sites == site
        keys[at] = settings.keys(found.ids[at], site)
    order = np.lexsort((keys, np.round(found.distances**2, _TIE_DECIMALS), found.queries))
    if besides is not None:
        order = order[~np.isin(keys[order], besides)]
    patients = np.unique(keys, return_inverse=True)[1]
    matches: list[list[Match]] = [[] for _ in queries]
    for row in order[first_patients(found.queries[order], patients[order], k)]:
        query = found.queries[row]
        texts = () if found.carried is None else [text or None for text in found.carried[row]]
        match = Match(
            patient=Patient(found.sites[row], found.ids[row]),
            distance=float(found.distances[row]),
            outcome=settings.schema.classes[found.labels[row]],
            differences=_differences(model, settings.schema, queries[query], found.features[row]),
            time=None if found.times is None else float(found.times[row]),
            carried=dict(zip(settings.schema.carried, texts, strict=True)),
            features=found.features[row],
        )
        matches[query].append(match)
    return list(map(tuple, matches))


def _differences(
    model: Model, schema: Schema, query: Floats, match: Floats
) -> tuple[Difference, ...]:
    gap = model.standardise(query) - model.standardise(match)
    widths = [len(column.feature_names) for column in schema.columns]
    columns = np.arange(len(widths))
    owner = columns.repeat(widths)
    if model.is_linear:
        parts = np.bincount(owner, gap * (model.matrix @ (gap @ model.matrix)))
    else:
        swapped = owner == columns[:, None]
        here, there = model.transform(np.array([query, match]))
        moved = here - model.transform(np.where(swapped, match, query))
        moved += model.transform(np.where(swapped, query, match)) - there
        parts = moved @ (here - there)
    total = parts.sum()
    differences = []
    for number, column in enumerate(schema.columns):
        own = owner == number
        if total > 0 and gap[own].any():
            share = float(parts[number] / total)
            values = (_value(column, query[own]), _value(column, match[own]))
            differences.append(Difference(column.name, share, *values))
    return tuple(sorted(differences, key=lambda difference: -difference.share))


def _value(column: Column, features: Floats) -> float | str | None:
    if np.isnan(features).any():
        return None
    if column.kind != "category":
        return float(features[0])
    return column.categories[int(features.argmax())] if features.any() else "other"
