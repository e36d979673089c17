import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Before NumPy loads: idle threads would spin, and take the cores from the other test workers.
os.environ.update(OPENBLAS_THREAD_TIMEOUT="4", OMP_WAIT_POLICY="PASSIVE")

import pateraser_fl  # noqa: F401 (sets the offline switches before any test imports Flower)

# No test, and no process that one starts, may touch the user's own state folder.
_STATE = tempfile.mkdtemp(prefix="pateraser-state-")
os.environ["PATERASER_STATE"] = _STATE

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Spare the garbage collector the imported libraries, which it would go through in every fork."""
    gc.freeze()


def pytest_unconfigure():
    shutil.rmtree(_STATE, ignore_errors=True)


@pytest.fixture(scope="session")
def real_table():
    """The path of a real patient table in the folder that PATERASER_DATA names."""

    def find(name):
        folder = os.environ.get("PATERASER_DATA")
        if not folder or not Path(folder, name).exists():
            pytest.skip(f"needs {name} in the folder that PATERASER_DATA names")
        return Path(folder, name)

    return find
