"""Experiments on `pateraser_fl`: multi-site simulations, comparisons, audits and benchmarks."""

from pateraser_fl.methods.registry import CATALOGUE
from simulations import baselines, unlearning

METHODS = baselines.BASELINES | unlearning.METHODS
"""The short names of this package's methods. An installed library finds them by their entry point."""

CATALOGUE.update(METHODS)  # for a checkout that is not installed
