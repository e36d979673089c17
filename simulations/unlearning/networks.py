"""The NumPy learners: `linear`, and `mlp` with one ReLU layer."""

from dataclasses import dataclass

import numpy as np

from pateraser_fl.arrays import Floats
from simulations.unlearning.learner import Backward, Learner, ProxyEncoder, initial_layer


@dataclass(frozen=True, eq=False)
class LinearEncoder(ProxyEncoder):
    """A (d, m) projection."""

    layout = ("output", "proxies", "offsets")

    output: Floats

    def learner(self, n_columns: int) -> Learner:
        return Linear(n_columns, *self.proxies.shape, head=self.head)

    def transform(self, points: Floats) -> Floats:
        return points @ self.output


@dataclass(frozen=True, eq=False)
class MlpEncoder(ProxyEncoder):
    """A (d, h) ReLU layer and an (h, m) projection. An output bias would only move the proxies with it."""

    layout = ("hidden", "bias", "output", "proxies", "offsets")

    hidden: Floats
    bias: Floats
    output: Floats

    def learner(self, n_columns: int) -> Learner:
        n_classes, n_outputs = self.proxies.shape
        return Mlp(n_columns, n_classes, n_outputs, len(self.bias), head=self.head)

    def transform(self, points: Floats) -> Floats:
        return np.maximum(points @ self.hidden + self.bias, 0) @ self.output


@dataclass(frozen=True)
class Linear(Learner):
    """Trains a `LinearEncoder`."""

    @property
    def first_layer(self) -> None:
        return None

    def initial_encoder(self, random: np.random.Generator) -> Floats:
        return initial_layer(random, self.n_columns, self.n_outputs)

    def embed(self, weights: Floats, points: Floats) -> tuple[Floats, Backward]:
        def backward(slope: Floats, squared: bool) -> list[Floats]:
            return [_layer_gradient(points, slope, squared)]

        return points @ self._output(weights), backward

    def encoder(self, weights: Floats) -> LinearEncoder:
        proxies, offsets = self.head_of(weights)
        return LinearEncoder(proxies, self._output(weights), offsets=offsets)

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
        hidden = initial_layer(random, self.n_columns, self.n_hidden)
        output = initial_layer(random, self.n_hidden, self.n_outputs)
        return np.concatenate([hidden, np.zeros(self.n_hidden), output])

    def embed(self, weights: Floats, points: Floats) -> tuple[Floats, Backward]:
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
        proxies, offsets = self.head_of(weights)
        return MlpEncoder(proxies, *self._layers(weights), offsets=offsets)

    def _layers(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        width = self.n_hidden
        bias_at = self.n_columns * width
        output = weights[bias_at + width : bias_at + width * (1 + self.n_outputs)]
        return (
            weights[:bias_at].reshape(-1, width),
            weights[bias_at : bias_at + width],
            output.reshape(width, -1),
        )


def _layer_gradient(inputs: Floats, slope: Floats, squared: bool) -> Floats:
    return ((inputs * inputs).T @ (slope * slope) if squared else inputs.T @ slope).ravel()
