"""Method `newton` (after Guo et al. 2020): logistic regression, and one Newton step for each request."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve
from scipy.special import expit, log_expit

from pateraser_fl import Change, Encoder, Model, RoundsMethod, Server, Shard, Task, TrainingError
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.methods.method import MATRIX_COLUMNS, Positive, Share

GRADIENT = "gradient"
HESSIAN = "hessian"


def unit_rows(points: Floats) -> Floats:
    """Standardised rows with a 1 for the intercept, each scaled to length 1."""
    rows = np.c_[points, np.ones(len(points))]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Logistic(Encoder):
    """The (classes, d + 1) weights of each class against the rest. Two classes need only the second's."""

    weights: Floats

    def transform(self, points: Floats) -> Floats:
        return unit_rows(points) @ self.weights.T

    def probabilities(self, points: Floats) -> Floats:
        """(n, classes) for standardised rows."""
        chances = expit(self.transform(points))
        if len(self.weights) == 1:
            return np.c_[1 - chances, chances]
        return chances / chances.sum(axis=1, keepdims=True)


@dataclass(frozen=True, kw_only=True)
class Newton(RoundsMethod):
    """L-BFGS minimises the rows' summed loss, a ridge and a random linear term, at one round an evaluation.

    After a change the server takes one Newton step on the remaining rows' objective. From the optimum that
    adds H⁻¹g, for the erased rows' gradient g. It then measures the gradient that is left, where the authors
    add up bounds on it, and trains from scratch if that residual is above the `budget`. The metric is the
    distance between logits.

    Args:
        ridge: λ, for each row.
        sigma: the standard deviation of the linear term. More of it buys a larger budget, with accuracy.
        epsilon, delta: they set the budget as published, but certify nothing: the term follows the seed.
    """

    default_shards = 1
    max_columns = MATRIX_COLUMNS

    ridge: Positive = 0.001
    sigma: Positive = 1.0
    epsilon: Positive = 1.0
    delta: Share = 0.0001

    @property
    def budget(self) -> float:
        """The longest residual that a secret linear term would cover."""
        return self.sigma * self.epsilon / math.sqrt(2 * math.log(1.5 / self.delta))

    @property
    def caveats(self) -> tuple[str, ...]:
        return (
            *super().caveats,
            "The removal is not certified: the noise follows the seed, and so is no secret.",
            "A server that kept the earlier gradients can read a single erased row from their change.",
        )

    def train(self, server: Server) -> Model:
        from scipy.optimize import minimize

        task = server.task
        shape = (task.n_classes if task.n_classes > 2 else 1, task.n_columns + 1)

        def objective(flat: Floats) -> tuple[Floats, Floats]:
            sums = self._sums(server, GRADIENT, flat.reshape(shape))
            return sums["loss"], sums[GRADIENT].ravel()

        # It stops once the residual is below a hundredth of the budget.
        start = np.zeros(shape).ravel()
        options = {"ftol": 0, "gtol": self.budget / 100 / math.sqrt(len(start))}
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        return self._model(server, found.x.reshape(shape))

    def update(self, server: Server, change: Change) -> Model:
        assert server.previous is not None and isinstance(server.previous.encoder, Logistic)
        weights = server.previous.encoder.weights.copy()
        sums = self._sums(server, HESSIAN, weights)
        size = weights.shape[1]
        for own, gradient, upper in zip(weights, sums[GRADIENT], sums[HESSIAN], strict=True):
            hessian = self.ridge * sums["rows"] * np.eye(size)
            hessian[np.triu_indices(size)] += upper
            own -= solve(hessian, gradient, assume_a="pos")
        residual = np.linalg.norm(self._sums(server, GRADIENT, weights)[GRADIENT])
        if residual <= self.budget:
            return self._model(server, weights)
        note = "The Newton step left a residual above its budget, so the model was trained from scratch."
        return replace(self.train(server), notes=(note,))

    def _sums(self, server: Server, step: str, weights: Floats) -> Arrays:
        """The sums of the clients' answers, with the ridge and the linear term in the loss and gradient."""
        message = {"weights": weights}
        answers = list(server.ask(step, dict.fromkeys(server.shards, message)).values())
        if not answers:
            raise TrainingError(f"No shard can train: {self.why_silent}.")
        sums = {name: sum((one[name] for one in answers), np.zeros(())) for name in answers[0]}
        noise = np.random.default_rng(server.task.seed).normal(0, self.sigma, weights.shape)
        pull = self.ridge * sums["rows"] * weights
        sums["loss"] += np.vdot(pull / 2 + noise, weights)
        sums[GRADIENT] += pull + noise
        return sums

    def _model(self, server: Server, weights: Floats) -> Model:
        centre, spread, *_ = server.task.scale
        model = Model(np.eye(len(weights)), centre, spread, encoder=Logistic(weights))
        server.trace(model)
        return model

    def answer(self, step: str, arrays: Arrays, shard: Shard, task: Task) -> Arrays | None:
        if not shard.rows:
            return None
        weights = arrays["weights"]
        rows = unit_rows(task.standardise(shard.rows.features))
        classes = np.arange(task.n_classes)[-len(weights) :]
        signs = np.where(classes[:, None] == shard.rows.labels, 1, -1)
        margins = signs * (weights @ rows.T)
        wrong = expit(-margins)
        answer = {
            "rows": np.array(len(rows)),
            "loss": -log_expit(margins).sum(),
            GRADIENT: -(signs * wrong) @ rows,
        }
        if step == HESSIAN:
            upper = np.triu_indices(rows.shape[1])
            scaled = (rows.T * root for root in np.sqrt(wrong * (1 - wrong)))
            answer[HESSIAN] = np.array([(part @ part.T)[upper] for part in scaled])
        return answer
