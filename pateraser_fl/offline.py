"""The switches that keep Flower and Ray from calling out. Both read them when they are imported."""

import os

SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise Ray looks up a route to a public address and binds beyond loopback.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def switch_off_network_calls() -> None:
    """Set each switch that the user has not set, for this process and those it starts."""
    for name, value in SWITCHES.items():
        os.environ.setdefault(name, value)
