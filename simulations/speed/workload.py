"""The table that is timed, and federations trained on it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import TrainingError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.in_process import InProcessRuntime
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.settings import Settings
from simulations.datasets import array_cohort
from simulations.inputs import DEFAULT_TEST_SHARE
from simulations.requests import random_patients
from simulations.speed.timing import Job

HEART_SHAPE = (253_680, 21)
SHARDS = 20


def generated_table(n_rows: int) -> Cohort:
    """Synthetic rows as wide as the heart table, with about one positive in ten."""
    random = np.random.default_rng(0)
    features = random.normal(size=(n_rows, HEART_SHAPE[1]))
    return array_cohort(features, features[:, :3].sum(axis=1) + random.logistic(size=n_rows) > 3)


@dataclass(frozen=True, eq=False)
class Workload:
    """A one-site table, and the sizes of the measurements on it.

    Attributes:
        repeats: how many turns each side of a ratio takes.
        batch: the patients erased at once.
        queries: the held-out rows searched.
        nca_rows: the rows that NCA is fitted on.
        scale_rows: the smaller of the two generated tables whose cost is compared.
    """

    cohort: Cohort
    repeats: int = 15
    batch: int = 10_000
    queries: int = 10_000
    nca_rows: int = 2_500
    scale_rows: int = 250_000

    def settings(self, shards: int = SHARDS) -> Settings:
        return Settings(self.cohort.schema, shards_per_site=shards, test_share=DEFAULT_TEST_SHARE)

    def trained(self, shards: int = SHARDS, *, workers: int = 1) -> Federation:
        federation = Federation.create(self.cohort, self.settings(shards), runtime=InProcessRuntime(workers))
        federation.train()
        return federation

    def erasing(self, federation: Federation, calls: int, each: int = 1) -> Job:
        """A job, good for that many calls, that erases `each` more patients, from request to new model."""
        patients = random_patients(self.cohort, federation.settings, calls * each)
        requests: Iterator[list[PatientRef]] = iter([patients[call::calls] for call in range(calls)])

        def erase() -> None:
            if not federation.erase(*next(requests)).receipts:
                raise TrainingError(f"An erasure is still pending. {federation.pending[0].reason}.")

        return erase
