"""The privacy audit: attacks on simulated federations, and the defences against them."""
