"""Experiments on `pateraser_fl`: multi-site simulations, comparisons, audits and benchmarks."""

from simulations.baselines import register_baselines

register_baselines()
