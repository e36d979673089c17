"""What makes every run give the same bits: hashes in place of random generators, and one BLAS thread.

Each random choice about a patient is a hash of the seed, a purpose and the patient. No choice depends on who
else is in the data, or on the order of rows, so removing one patient moves nobody. BLAKE2b and integer
arithmetic give the same values on every platform and library version.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from hashlib import blake2b, shake_256

import numpy as np
from threadpoolctl import LibController, ThreadpoolController

from pateraser_fl.arrays import Floats, Ints, Keys


def patient_keys(ids: Iterable[str], seed: int, site: str | None = None) -> Keys:
    """A 64-bit key for each id. Keys give the order of rows, the rank of anchors and the order of ties.

    Args:
        ids: the patients' ids.
        seed: the run's seed.
        site: where the ids come from; None where one id is the same patient everywhere.
    """
    scope = f"{seed}" if site is None else f"{seed}@{site}"
    prefix = blake2b(digest_size=8, key=_digest(scope))
    digests = bytearray()
    for patient in ids:
        state = prefix.copy()
        state.update(patient.encode("utf-8", "surrogatepass"))
        digests += state.digest()
    return np.frombuffer(digests, dtype="<u8").astype(np.uint64)


def draw(keys: Keys, purpose: str) -> Floats:
    """A number in [0, 1) for each key, independent between purposes (the SplitMix64 finaliser)."""
    salt = int.from_bytes(_digest(purpose)[:8], "little")
    mixed = keys ^ np.uint64(salt)
    mixed ^= mixed >> 30
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> 27
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> 31
    return (mixed >> 11) * 2.0**-53


def draw_below(keys: Keys, purpose: str, limit: int) -> Ints:
    """A whole number in [0, limit) for each key, independent between purposes."""
    return (draw(keys, purpose) * limit).astype(np.int64)


def shard_by_hash(keys: Keys, n_shards: int) -> Ints:
    """The number of the shard, among `n_shards`, that each patient's key points to."""
    return draw_below(keys, "shard", n_shards)


def normal_draws(keys: Iterable[bytes], count: int) -> Floats:
    """(keys, count) independent standard normal values, which only the holder of the keys can repeat.

    They are SHAKE-256 output through the normal quantile function, since NumPy's generators can be predicted
    from their output.
    """
    from scipy.special import ndtri

    stream = b"".join(shake_256(key).digest(8 * count) for key in keys)
    words = np.frombuffer(stream, "<u8").reshape(-1, count)
    uniform = ((words >> 12) + 0.5) * 2.0**-52
    return ndtri(uniform)


@lru_cache(maxsize=4096)
def _digest(text: str) -> bytes:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=32).digest()


@cache
def _blas() -> list[LibController]:
    import scipy.linalg  # noqa: F401 (SciPy brings its own BLAS, which must be loaded to be found)

    return ThreadpoolController().select(user_api="blas").lib_controllers


class _Pin:
    """BLAS's limit is process-wide, so the first thread to enter sets it and the last to leave lifts it."""

    lock = threading.Lock()
    holders = 0


_lowered: dict[LibController, int] = {}
"""The number of threads that each pinned library had."""


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread while a shard trains or the server aggregates: more sum in another order."""
    with _Pin.lock:
        if _Pin.holders == 0:
            for library in _blas():
                if library.num_threads > 1:
                    _lowered[library] = library.num_threads
                    library.set_num_threads(1)
        _Pin.holders += 1
    try:
        yield
    finally:
        with _Pin.lock:
            _Pin.holders -= 1
            while _lowered and _Pin.holders == 0:
                library, threads = _lowered.popitem()
                library.set_num_threads(threads)
