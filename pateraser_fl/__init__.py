"""Federated patient-similarity learning, with erasure that equals retraining.

`__init__.pyi` lists the public names. Each is imported on first use, so that a command does not pay for
Flower or scikit-learn unless it needs them.
"""

import lazy_loader

from pateraser_fl.offline import switch_off_network_calls

switch_off_network_calls()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
