"""The strength of the aggregated metric, which otherwise depends on the size of the shards."""

import numpy as np

from pateraser_fl.arrays import Floats

_USEFUL = 0.9


def fixed_contrast(matrix: Floats, largest: float = 2.0) -> Floats | None:
    """Rescale a symmetric matrix's eigenvalues to median 1, maximum `largest` and minimum 1 / `largest`.

    None where no direction helps, so that the step would only amplify noise.
    """
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    middle = np.median(values)
    if values[-1] < _USEFUL or values[-1] - middle < 1e-9 or middle <= 0:
        return None
    power = np.log(largest) / np.log(values[-1] / middle)
    return (vectors * np.maximum(np.maximum(values / middle, 0.0) ** power, 1 / largest)) @ vectors.T
