"""Proxy-NCA: an encoder e, and a proxy P for each class, whose logit is −½‖e(x) − P‖².

A method sees one flat vector of weights, the encoder's and then the proxies', so it works with any learner.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from pateraser_fl import Encoder
from pateraser_fl.arrays import Floats

Backward: TypeAlias = Callable[[Floats, bool], list[Floats]]
"""From each row's slope in the (n, m) embedding to the sum of the rows' gradients, in flat pieces.

With True, to the sum of their squares.
"""
Slope: TypeAlias = Callable[[Floats, Floats], Floats]
"""A loss, as its derivative in the logits given the (n, classes) probabilities and targets."""

cross_entropy_slope: Slope = np.subtract

_PROXY_SPREAD = 0.3
"""Starting proxies lie about one unit apart in 8 dimensions, so that the first predictions are mild."""


def logits_of(embedding: Floats, proxies: Floats) -> Floats:
    """−½‖e − P‖² without −½‖e‖², which all classes share."""
    return embedding @ proxies.T - 0.5 * (proxies * proxies).sum(axis=1)


def softmax(logits: Floats) -> Floats:
    """The probabilities of (n, classes) logits."""
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class ProxyEncoder(Encoder):
    """A trained encoder with its (classes, m) proxies, which make it a classifier too."""

    proxies: Floats

    @property
    @abstractmethod
    def weights(self) -> Floats:
        """The learner's flat vector."""

    @abstractmethod
    def learner(self, n_columns: int) -> "Learner":
        """The learner that trains it."""

    def probabilities(self, points: Floats) -> Floats:
        """(n, classes) for standardised rows."""
        return softmax(logits_of(self.transform(points), self.proxies))


@dataclass(frozen=True)
class Learner(ABC):
    """The operations on flat weights that the methods need, for an encoder with `n_outputs` outputs."""

    n_columns: int
    n_classes: int
    n_outputs: int

    @property
    @abstractmethod
    def first_layer(self) -> slice | None:
        """Where the first layer's weights lie; None if the encoder is that layer alone."""

    @abstractmethod
    def initial_encoder(self, random: np.random.Generator) -> Floats:
        """The encoder's part of the starting weights."""

    @abstractmethod
    def embed(self, weights: Floats, points: Floats, training: bool) -> tuple[Floats, Backward]:
        """The (n, m) embedding of standardised rows, and the way back to the encoder's gradient."""

    @abstractmethod
    def encoder(self, weights: Floats) -> ProxyEncoder:
        """Those weights as a model's encoder."""

    def initial(self, random: np.random.Generator) -> Floats:
        """Starting weights, drawn from that generator."""
        proxies = random.normal(0, _PROXY_SPREAD, self.n_classes * self.n_outputs)
        return np.concatenate([self.initial_encoder(random), proxies])

    def proxies(self, weights: Floats) -> Floats:
        """The (classes, m) proxies among the weights."""
        return weights[-self.n_classes * self.n_outputs :].reshape(self.n_classes, self.n_outputs)

    def logits(self, weights: Floats, points: Floats) -> Floats:
        """(n, classes) for standardised rows."""
        embedding, _ = self.embed(weights, points, False)
        return logits_of(embedding, self.proxies(weights))

    def gradient(
        self,
        weights: Floats,
        points: Floats,
        targets: Floats,
        loss: Slope = cross_entropy_slope,
    ) -> Floats:
        """The gradient of the rows' mean loss. `targets` are (n, classes) probabilities."""
        embedding, backward = self.embed(weights, points, True)
        proxies = self.proxies(weights)
        slope = loss(softmax(logits_of(embedding, proxies)), targets) / len(points)
        of_proxies = slope.T @ embedding - slope.sum(axis=0)[:, None] * proxies
        return np.concatenate([*backward(slope @ proxies, False), of_proxies.ravel()])

    def gradient_and_fisher(
        self, weights: Floats, points: Floats, targets: Floats
    ) -> tuple[Floats, Floats]:
        """The mean of the rows' cross-entropy gradients, and of their squares (the empirical Fisher)."""
        embedding, backward = self.embed(weights, points, True)
        proxies = self.proxies(weights)
        slope = softmax(logits_of(embedding, proxies)) - targets
        gaps = embedding[:, None] - proxies
        by_row = (slope[:, :, None] * gaps).reshape(len(points), -1)
        pull = slope @ proxies
        gradient = np.concatenate([*backward(pull, False), by_row.sum(axis=0)])
        fisher = np.concatenate([*backward(pull, True), (by_row * by_row).sum(axis=0)])
        return gradient / len(points), fisher / len(points)
