"""The figures that Qian et al. print in "Patient Similarity Learning with Selective Forgetting" (2022)."""

DATASETS = ("diabetes", "cardio", "heart", "paper-synthetic")
SHARDS = 20
TEST_SHARE = 0.2
TRAINING_SHARES = (0.2, 0.4, 0.6, 0.8)

PATIENTS = {"diabetes": 70_692, "cardio": 69_301, "heart": 253_680, "paper-synthetic": 100_000}
"""Table I."""

SECONDS = {
    "diabetes": {"retrain": (75, 149, 220, 298), "paper": (0.8, 1.0, 1.3, 1.6)},
    "cardio": {"retrain": (70, 142, 210, 293), "paper": (0.8, 1.0, 0.2, 1.5)},
    "heart": {"retrain": (362, 723, 1090, 1435), "paper": (1.3, 2.2, 3.2, 4.2)},
    "paper-synthetic": {"retrain": (146, 282, 421, 547), "paper": (0.8, 1.1, 1.3, 1.8)},
}
"""Table II: the time to erase one patient, at each of `TRAINING_SHARES`."""

RECALL = {
    "diabetes": {
        "retrain": (64.19, 82.11),
        "average": (64.53, 82.31),
        "random": (64.72, 82.36),
        "paper": (65.13, 82.67),
    },
    "cardio": {
        "retrain": (63.35, 81.28),
        "average": (63.31, 81.67),
        "random": (62.90, 81.57),
        "paper": (63.89, 81.73),
    },
    "heart": {
        "retrain": (85.35, 92.68),
        "average": (85.33, 92.69),
        "random": (85.23, 92.51),
        "paper": (85.60, 92.72),
    },
}
"""Table III: Recall@1 and Recall@2 in percent."""


def seconds(dataset: str, share: float) -> list[float]:
    """Table II's times of Retrain and of PatEraser, at one of `TRAINING_SHARES`."""
    return [times[TRAINING_SHARES.index(share)] for times in SECONDS[dataset].values()]
