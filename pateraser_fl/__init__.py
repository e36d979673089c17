"""Federated patient-similarity learning, with erasure that equals retraining."""

from pateraser_fl.offline import switch_off_network_calls

switch_off_network_calls()
