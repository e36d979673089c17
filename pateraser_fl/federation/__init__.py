"""Sites and coordinator joined by Flower. No other package imports `flwr`."""
