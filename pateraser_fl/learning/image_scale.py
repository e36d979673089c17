"""One centre and spread for each channel of an image, so that a filter sees all pixels alike."""

import numpy as np

from pateraser_fl.arrays import Floats
from pateraser_fl.learning.scaling import Summary

_REACH = 2.3
"""Spreads from the centre. However the scale is then rounded, such a value stays within the clip at 3."""


def image_summary(features: Floats, channels: int) -> Summary:
    """The summary of (n, d) flat images, in which each pixel has its channel's mean and deviation.

    Where images are mostly background, the spread is widened until a typical one's extremes are not clipped.
    """
    pixels = features.reshape(len(features), channels, -1)
    centre = pixels.mean(axis=(0, 2))
    extremes = np.median([pixels.min(axis=2), pixels.max(axis=2)], axis=1)
    spread = np.maximum(pixels.std(axis=(0, 2)), np.abs(extremes - centre).max(axis=0) / _REACH)
    observed = np.full(channels, len(features))
    return Summary(*np.repeat([observed, centre, spread], pixels.shape[2], axis=1))
