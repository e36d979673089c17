"""Baselines, references and controls to compare an unlearning method with."""

from pateraser_fl.methods import CATALOGUE

BASELINES: dict[str, str] = {}


def register_baselines() -> None:
    """Let `--method` and `load_method` take the baselines' short names."""
    CATALOGUE.update(BASELINES)
