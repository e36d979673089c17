"""Chance without a generator: each random choice about a patient is a hash of seed, purpose and patient.

No choice depends on who else is in the data, or on the order of rows, so removing one patient moves nobody.
BLAKE2b and integer arithmetic give the same values on every platform and library version.
"""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b, shake_256

import numpy as np

from pateraser_fl.arrays import Floats, Ints, Keys


def patient_keys(ids: Iterable[str], seed: int, site: str | None = None) -> Keys:
    """A 64-bit key for each id at `site`; without a site, the id is the same patient everywhere.

    Keys give the order of rows, the rank of anchors and the order of ties.
    """
    prefix = blake2b(digest_size=8, key=_digest(f"{seed}" if site is None else f"{seed}@{site}"))
    digests = bytearray()
    for patient in ids:
        state = prefix.copy()
        state.update(patient.encode("utf-8", "surrogatepass"))
        digests += state.digest()
    return np.frombuffer(digests, dtype="<u8").astype(np.uint64)


def draw(keys: Keys, purpose: str) -> Floats:
    """A number in [0, 1) for each key, independent between purposes (the SplitMix64 finaliser)."""
    mixed = keys ^ np.uint64(int.from_bytes(_digest(purpose)[:8], "little"))
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return (mixed >> np.uint64(11)) * 2.0**-53


def draw_below(keys: Keys, purpose: str, limit: int) -> Ints:
    """A whole number in [0, limit) for each key."""
    return (draw(keys, purpose) * limit).astype(np.int64)


def normal_draws(keys: Iterable[bytes], count: int) -> Floats:
    """(keys, count) independent standard normal values, which only the holder of the keys can repeat.

    They are SHAKE-256 output through the normal quantile function, since NumPy's generators can be predicted
    from their output.
    """
    from scipy.special import ndtri

    words = np.frombuffer(b"".join(shake_256(key).digest(8 * count) for key in keys), "<u8")
    return ndtri(((words.reshape(-1, count) >> np.uint64(12)) + 0.5) * 2.0**-52)


@lru_cache(maxsize=4096)
def _digest(text: str) -> bytes:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=32).digest()
