"""One BLAS thread while a shard trains or the server aggregates: more threads sum in another order."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (SciPy brings its own BLAS, which must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


class _Pin:
    """The limit is process-wide, so the first thread to enter sets it and the last to leave lifts it."""

    lock = threading.Lock()
    holders = 0
    limit = ExitStack()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _Pin.lock:
        if _Pin.holders == 0:
            _Pin.limit.enter_context(_blas().limit(limits=1))
        _Pin.holders += 1
    try:
        yield
    finally:
        with _Pin.lock:
            _Pin.holders -= 1
            if _Pin.holders == 0:
                _Pin.limit.close()
