"""A shard's metric from its scatter (Eq. 8, made well posed)."""

import numpy as np

from pateraser_fl.arrays import Floats


def local_metric(scatter: Floats, margin: float = 1.2, floor: float = 0.05) -> tuple[Floats, float]:
    """The minimiser M of Tr(MᵀRM) + λ‖M − I‖² for a symmetric R, and that λ.

    λ = margin · max(−smallest eigenvalue of R, floor). With a margin above 1, H = R + λI is positive
    definite, so M = λH⁻¹ and the gradient at M vanishes, as Eq. 10 assumes.
    """
    values, vectors = np.linalg.eigh(scatter)
    ridge = margin * max(-float(values[0]), floor)
    return (vectors * (ridge / (values + ridge))) @ vectors.T, ridge
