"""Faults for a forked process: SQLite's own hook for tests lets us step in before each of its writes."""

import _sqlite3
import ctypes
import errno
import itertools
import os
import shutil
import signal
import sys
import tempfile
import traceback
from ctypes import CFUNCTYPE, c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_void_p

import pytest

_WRITE = CFUNCTYPE(c_ssize_t, c_int, c_void_p, c_size_t, c_int64, use_errno=True)
_CALLS = {
    b"pwrite": _WRITE,
    b"pwrite64": _WRITE,
    b"ftruncate": CFUNCTYPE(c_int, c_int, c_int64, use_errno=True),
    b"unlink": CFUNCTYPE(c_int, c_char_p, use_errno=True),
}
_installed = []
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


class _Vfs(ctypes.Structure):
    _fields_ = (
        ("numbers", c_int * 3),
        ("earlier_members", c_void_p * 16),
        ("set_call", CFUNCTYPE(c_int, c_void_p, c_char_p, c_void_p)),
        ("get_call", CFUNCTYPE(c_void_p, c_void_p, c_char_p)),
    )


def _vfs():
    try:
        find = ctypes.CDLL(getattr(_sqlite3, "__file__", None)).sqlite3_vfs_find
    except (OSError, AttributeError, TypeError):
        return None
    find.restype, find.argtypes = ctypes.POINTER(_Vfs), [c_char_p]
    return find(None)


needs_write_hook = pytest.mark.skipif(
    sys.platform != "linux" or not _vfs(),
    reason="needs Linux, and a Python whose SQLite exports its symbols",
)


def before_each_write(step_in):
    """Call `step_in(number, name)` before each write; if it returns true, the write finds the disk full."""
    vfs, numbers = _vfs(), itertools.count()
    for name, signature in _CALLS.items():
        if address := vfs.contents.get_call(vfs, name):

            def call(*args, name=name, real=signature(address)):  # noqa: B008
                if step_in(next(numbers), name):
                    ctypes.set_errno(errno.ENOSPC)
                    return -1
                return real(*args)

            _installed.append(signature(call))
            vfs.contents.set_call(vfs, name, ctypes.cast(_installed[-1], c_void_p))


def die_at_write(step):
    before_each_write(lambda number, _: number == step and os.kill(os.getpid(), signal.SIGKILL))


def fill_disk_at_write(step):
    before_each_write(lambda number, name: number >= step and name.startswith(b"pwrite"))


def start(work):
    """Fork and run `work`. Returns a function that waits, and gives its exit status and all it printed."""
    output = tempfile.TemporaryFile("w+", buffering=1)  # noqa: SIM115
    if not (child := os.fork()):
        status = 99
        try:
            sys.stdout = sys.stderr = output
            status = work() or 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def wait():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with output:
            output.seek(0)
            printed = output.read()
        assert status != 99, printed
        return status, printed

    return wait


def forked(work):
    return start(work)()


def without_write_access(folder, work):
    """What `work` prints, in the folder's parent, as a user who may only read the folder."""

    def as_reader():
        os.chdir(folder.parent)
        # Root may write anything, so become nobody, who sees only this folder.
        if os.geteuid() == 0:
            os.chroot(".")
            os.setuid(65534)
        work()

    paths = [folder, *folder.rglob("*")]
    folder.parent.chmod(0o755)
    for path in paths:
        path.chmod(0o555)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pateraser_fl.cli.main.version", lambda _: "0")
        printed = forked(as_reader)[1]
    for path in paths:
        path.chmod(0o700)
    return printed


def interrupted(folder, fault, work, every=1, at_least=20):
    """A copy of the folder with what `work` printed, for a fault at each write until it gets through."""
    copy = folder.with_name("copy")
    for step in itertools.count(0, every):
        shutil.rmtree(copy, ignore_errors=True)
        if folder.exists():
            shutil.copytree(folder, copy)
        # Otherwise the copy would be a restored backup of the one before it.
        shutil.rmtree(os.environ["PATERASER_STATE"], ignore_errors=True)
        status, printed = forked(lambda step=step: fault(step) or work(copy))
        if status == 0:
            assert step >= at_least, "the fault was never staged"
            return
        yield copy, status, printed
