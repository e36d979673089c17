"""Which machine computed something. The same rows give the same bits only on the same one."""

import hashlib
import json
import platform
from functools import cache

import numpy as np
import scipy
from threadpoolctl import threadpool_info


@cache
def this_machine() -> str:
    """A digest of what decides the rounding: system, processor features, NumPy, SciPy and BLAS kernels."""
    build = np.show_config(mode="dicts")
    # Only NumPy's own BLAS: which others are loaded depends on what the process has imported.
    version = build["Build Dependencies"]["blas"].get("version", "")
    kernels = {str(one.get("architecture")) for one in threadpool_info() if one["version"] == version}
    system = [platform.system(), platform.machine(), platform.libc_ver(), build.get("SIMD Extensions")]
    facts = [system, np.__version__, scipy.__version__, version, sorted(kernels)]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
