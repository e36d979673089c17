"""Counting each patient's versions, whose number the sensitivity of correlated noise assumes.

A version is one set of rows, from when it enters a shard until it is changed or leaves. The shard's memory
lists only the patients of whom a version has ended: `former`, their keys hashed under the secret `salt`, and
`ended`, how many versions each. It holds no id, key or value, so it may outlast an erasure.
"""

from hashlib import blake2b

import numpy as np

from pateraser_fl.arrays import Arrays, Ints, Keys
from pateraser_fl.learning.rows import Rows


def changed_patients(old: Rows, new: Rows) -> Keys:
    """The patients whose rows are not the same in both, including those who are in one only."""
    keys = np.union1d(old.keys, new.keys)
    before = old.keys.searchsorted(keys, "right") - old.keys.searchsorted(keys)
    after = new.keys.searchsorted(keys, "right") - new.keys.searchsorted(keys)

    # Patients with as many rows as before can be compared row by row.
    as_many = keys[before == after]
    old = old.take(old.belongs_to(as_many))
    new = new.take(new.belongs_to(as_many))
    both_missing = np.isnan(old.features) & np.isnan(new.features)
    same = (old.features == new.features) | both_missing
    differs = ~same.all(axis=1) | (old.labels != new.labels)
    return np.union1d(keys[before != after], old.keys[differs])


def ended_versions(memory: Arrays, keys: Keys) -> Ints:
    """For each of those patients, how many of their versions have ended."""
    counts = _counts(memory)
    if not counts:
        return np.zeros(len(keys), np.int64)
    return np.array([counts.get(name, 0) for name in _hashes(memory, keys)], np.int64)


def end_versions(memory: Arrays, keys: Keys) -> None:
    """Record that the current version of each of those patients ends."""
    counts = _counts(memory)
    counts |= {name: counts.get(name, 0) + 1 for name in _hashes(memory, keys)}
    names = sorted(counts)  # the order of insertion would tell who left when
    memory["former"] = np.array(names, np.uint64)
    memory["ended"] = np.array([counts[name] for name in names], np.int64)


def _counts(memory: Arrays) -> dict[int, int]:
    if "former" not in memory:
        return {}
    return dict(zip(memory["former"].tolist(), memory["ended"].tolist(), strict=True))


def _hashes(memory: Arrays, keys: Keys) -> list[int]:
    salt = memory["salt"].tobytes()
    hashes = []
    for key in keys.tolist():
        digest = blake2b(key.to_bytes(8, "little"), digest_size=8, key=salt).digest()
        hashes.append(int.from_bytes(digest, "little"))
    return hashes
