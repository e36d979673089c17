"""The `pateraser` command, and the flags that it shares with the simulations."""
