"""Risks from counts alone: `voters` is a site's side, and the other modules are the side of whoever asks."""

from pateraser_fl.prediction.risks import Risks, predict_risks
from pateraser_fl.prediction.unlike import unlike_stored

__all__ = ["Risks", "predict_risks", "unlike_stored"]
