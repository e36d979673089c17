"""The server's attacks on masked sums, for a server that knows the method and the population.

Each first estimates what one patient added to a shard's sums, as `Evidence`. Any row can then be weighed by
how likely it makes that evidence: the known patients, to guess at a row, or a candidate, to recognise it.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from pateraser_fl import Exact, Rows, Task, Update
from pateraser_fl.arrays import Floats
from pateraser_fl.methods.exact.local import Sums, recovered_sums, row_outcomes, true_sums
from simulations.attacks.wiener import runs_of, smooth

_MOST_KNOWN = 8000  # patients that are weighed, to bound the time
_MOST_ENTRIES = (
    2000  # of the sums; a wider update is read where patients differ most against the noise
)
_PILOT_ROWS = 200  # from which those entries are chosen
_LEAST_NOISE = (
    1e-3  # a variance, so that without a mask the nearest known patients still have a likelihood
)
_UNSEEN = (
    0.1  # of the mean variance: allowed for in the directions that too few known patients miss
)


class Step(NamedTuple):
    """A round at one shard, as the server saw it.

    Attributes:
        series: equal for steps that follow each other.
        change: the entries of `SumsReader`, before less after.
        level: the mask's.
        requests: how many patients left.
    """

    series: Hashable
    change: Floats
    level: float
    requests: int = 1


class Evidence(NamedTuple):
    """(t, k) estimates of what t patients added to the sums, and the variances of their errors."""

    estimates: Floats
    variances: Floats


class SumsReader:
    """Turns updates and rows into vectors of sums, in which the mask's noise at level 1 has variance 1.

    Attributes:
        known, of_known: the known patients that are weighed, and their vectors.
        weigher: for a patient like those, in a shard of such patients.
    """

    def __init__(
        self,
        method: Exact,
        task: Task,
        known: Rows,
    ) -> None:
        self.method = method
        self.task = task
        self.bounds = method.bounds(task)
        self.known = known.take(np.arange(len(known))[:_MOST_KNOWN])

        # The noise's deviation in each entry. Those below the diagonal of Σ φφᵀ only repeat others.
        pilot = list(islice(self._sums_of_each(self.known), _PILOT_ROWS))
        noise = Sums(*map(np.full_like, pilot[0], self.bounds.noise))
        noise.products[np.triu_indices_from(noise.products, 1)] /= np.sqrt(2)
        deviations = _flat(noise._replace(products=np.triu(noise.products)))
        distinct = np.flatnonzero(deviations)

        spreads = np.std([_flat(sums)[distinct] for sums in pilot], axis=0)
        signal = spreads / deviations[distinct]
        self._entries = distinct[np.argsort(-signal, kind="stable")[:_MOST_ENTRIES]]
        self._deviations = deviations[self._entries]
        self.of_known = self.of_rows(self.known)
        self.weigher = Weigher(self.of_known, self.of_known)

    def of_update(self, update: Update) -> Floats:
        """(k,) the noisy sums from which the update was made."""
        return self._vector(recovered_sums(update, self.bounds))

    def of_rows(self, rows: Rows) -> Floats:
        """(n, k) what each row would add as a patient's only one."""
        return np.array([self._vector(sums) for sums in self._sums_of_each(rows)])

    def _sums_of_each(self, rows: Rows) -> Iterator[Sums]:
        points = self.method.features(rows.features, self.task)
        outcomes = row_outcomes(rows, self.task.scale, self.bounds)
        for row in np.arange(len(rows))[:, None]:
            yield true_sums(points[row], outcomes[:, row], rows.keys[row], self.bounds)

    def _vector(self, sums: Sums) -> Floats:
        return _flat(sums)[self._entries] / self._deviations


class Weigher:
    """Works in the directions in which a shard's other patients vary independently.

    Args:
        others: (n, k) what known patients like those others add to the sums.
        candidates: the same for known patients like the one who is attacked.
    """

    def __init__(self, others: Floats, candidates: Floats) -> None:
        self._n_others, width = others.shape
        self._mean = others.mean(axis=0)
        centred = (others - self._mean).astype(np.float32)  # single precision halves the time
        variances, self._directions = np.linalg.eigh(centred.T @ centred / len(others))
        unseen = _UNSEEN * variances.mean() * min(width / len(others), 1)
        self._variances = variances.clip(0).astype(float) + unseen
        self._candidates = self._rotated(candidates)

    def smoothed(self, steps: Sequence[Step]) -> Evidence:
        """On a patient of each step, from all earlier and later updates of the same shard."""
        requests = np.array([[step.requests] for step in steps])
        changes = self._rotated(np.array([step.change for step in steps]), requests)
        variances = (requests - 1) * self._variances
        for run in runs_of(step.series for step in steps):
            noise = steps[run[0]].level ** 2 + _LEAST_NOISE
            drift = requests[run] * self._variances
            changes[run], remaining = smooth(changes[run], drift, noise)
            variances[run] += remaining
        return Evidence(changes, variances)

    def among(
        self,
        sums: Floats,
        patients: int,
        level: float,
    ) -> Evidence:
        """On one patient in each of (t, k) sums over that many, masked at that level."""
        others = patients - 1
        sampling = others * (1 + others / self._n_others) * self._variances
        variances = sampling + level**2 + _LEAST_NOISE
        return Evidence(self._rotated(sums, patients), np.broadcast_to(variances, sums.shape))

    def weights(self, evidence: Evidence) -> Floats:
        """(t, n) the probability that the patient is each of the candidates."""
        from scipy.special import softmax

        return np.asarray(softmax(_log_likelihoods(evidence, self._candidates), axis=1))

    def scores(self, evidence: Evidence, rows: Floats) -> Floats:
        """(t, n) the log likelihood ratio of each of (n, k) rows against a typical patient.

        The typical one is a mixture of the candidates and a Gaussian, which stands for the rest of the
        population where the evidence is so sharp that no candidate is near it.
        """
        from scipy.special import logsumexp

        estimates, variances = evidence
        candidates = _log_likelihoods(evidence, self._candidates)
        known = logsumexp(candidates, axis=1, b=1 / len(self._candidates))
        wider = variances + self._variances
        gaussian = estimates**2 * (1 / variances - 1 / wider) - np.log(wider / variances)
        typical: Floats = np.logaddexp(known, gaussian.sum(axis=1) / 2)
        return _log_likelihoods(evidence, self._rotated(rows)) - typical[:, None]

    def _rotated(self, sums: Floats, patients: Floats | int = 1) -> Floats:
        deviations = sums - patients * self._mean
        return deviations.astype(np.float32) @ self._directions


def level_of(update: Update) -> float:
    """The level of the mask on an update; 0 without one."""
    return float(update.arrays.get("mask", 0))


def _log_likelihoods(evidence: Evidence, rows: Floats) -> Floats:
    """(t, n), each less that of the mean patient."""
    precisions = (1 / evidence.variances).astype(np.float32)
    fits = (evidence.estimates * precisions) @ rows.T - precisions @ (rows**2).T / 2
    return np.asarray(fits, float)


def _flat(sums: Sums) -> Floats:
    return np.concatenate(sums, axis=None)
