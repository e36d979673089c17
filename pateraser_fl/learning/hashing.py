from pateraser_fl.learning.determinism import *  # noqa: F403 (moved; goes soon)
