from pateraser_fl.methods.exact.local import *  # noqa: F403 (moved; goes soon)
