"""One BLAS thread while a shard trains or the server aggregates: more threads sum in another order."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController


@cache
def _blas() -> list[LibController]:
    import scipy.linalg  # noqa: F401 (SciPy brings its own BLAS, which must be loaded to be found)

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _Pin:
    """The limit is process-wide, so the first thread to enter sets it and the last to leave lifts it."""

    lock = threading.Lock()
    holders = 0
    lowered: tuple[tuple[LibController, int], ...] = ()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _Pin.lock:
        if _Pin.holders == 0:
            _Pin.lowered = tuple((one, count) for one in _blas() if (count := one.get_num_threads()) > 1)
            for library, _ in _Pin.lowered:
                library.set_num_threads(1)
        _Pin.holders += 1
    try:
        yield
    finally:
        with _Pin.lock:
            _Pin.holders -= 1
            if _Pin.holders == 0:
                for library, count in _Pin.lowered:
                    library.set_num_threads(count)
