"""The NumPy learners: `linear`, and `mlp` with one ReLU layer."""

from dataclasses import dataclass

import numpy as np

from pateraser_fl.arrays import Floats
from simulations.unlearning.learner import Backward, Learner, ProxyEncoder


@dataclass(frozen=True, eq=False)
class LinearEncoder(ProxyEncoder):
    """A (d, m) projection."""

    output: Floats

    @property
    def weights(self) -> Floats:
        return np.concatenate([self.output.ravel(), self.proxies.ravel()])

    def learner(self, n_columns: int) -> Learner:
        return Linear(n_columns, *self.proxies.shape)

    def transform(self, points: Floats) -> Floats:
        return points @ self.output


@dataclass(frozen=True, eq=False)
class MlpEncoder(ProxyEncoder):
    """A (d, h) ReLU layer and an (h, m) projection. An output bias would only move the proxies with it."""

    hidden: Floats
    bias: Floats
    output: Floats

    @property
    def weights(self) -> Floats:
        return np.concatenate(
            [self.hidden.ravel(), self.bias, self.output.ravel(), self.proxies.ravel()]
        )

    def learner(self, n_columns: int) -> Learner:
        n_classes, n_outputs = self.proxies.shape
        return Mlp(n_columns, n_classes, n_outputs, len(self.bias))

    def transform(self, points: Floats) -> Floats:
        return np.maximum(points @ self.hidden + self.bias, 0) @ self.output


@dataclass(frozen=True)
class Linear(Learner):
    """Trains a `LinearEncoder`."""

    @property
    def first_layer(self) -> None:
        return None

    def initial_encoder(self, random: np.random.Generator) -> Floats:
        return _initial_layer(random, self.n_columns, self.n_outputs)

    def embed(self, weights: Floats, points: Floats, training: bool) -> tuple[Floats, Backward]:
        def backward(slope: Floats, squared: bool) -> list[Floats]:
            return [_layer_gradient(points, slope, squared)]

        return points @ self._output(weights), backward

    def encoder(self, weights: Floats) -> LinearEncoder:
        return LinearEncoder(self.proxies(weights), self._output(weights))

    def _output(self, weights: Floats) -> Floats:
        return weights[: self.n_columns * self.n_outputs].reshape(self.n_columns, self.n_outputs)


@dataclass(frozen=True)
class Mlp(Learner):
    """Trains an `MlpEncoder` with `n_hidden` units."""

    n_hidden: int

    @property
    def first_layer(self) -> slice:
        return slice(self.n_columns * self.n_hidden)

    def initial_encoder(self, random: np.random.Generator) -> Floats:
        hidden = _initial_layer(random, self.n_columns, self.n_hidden)
        output = _initial_layer(random, self.n_hidden, self.n_outputs)
        return np.concatenate([hidden, np.zeros(self.n_hidden), output])

    def embed(self, weights: Floats, points: Floats, training: bool) -> tuple[Floats, Backward]:
        hidden, bias, output = self._layers(weights)
        active = points @ hidden
        active += bias
        np.maximum(active, 0.0, out=active)

        def backward(slope: Floats, squared: bool) -> list[Floats]:
            inner = slope @ output.T
            inner *= active > 0
            return [
                _layer_gradient(points, inner, squared),
                (inner * inner if squared else inner).sum(axis=0),
                _layer_gradient(active, slope, squared),
            ]

        return active @ output, backward

    def encoder(self, weights: Floats) -> MlpEncoder:
        return MlpEncoder(self.proxies(weights), *self._layers(weights))

    def _layers(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        width = self.n_hidden
        bias_at = self.n_columns * width
        output = weights[bias_at + width : bias_at + width * (1 + self.n_outputs)]
        return (
            weights[:bias_at].reshape(-1, width),
            weights[bias_at : bias_at + width],
            output.reshape(width, -1),
        )


def _initial_layer(random: np.random.Generator, n_inputs: int, n_outputs: int) -> Floats:
    """Uniform within ±1/√inputs, as PyTorch starts a linear layer."""
    return random.uniform(-1, 1, n_inputs * n_outputs) / np.sqrt(n_inputs)


def _layer_gradient(inputs: Floats, slope: Floats, squared: bool) -> Floats:
    return ((inputs * inputs).T @ (slope * slope) if squared else inputs.T @ slope).ravel()
