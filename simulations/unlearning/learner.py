"""A network is an encoder e, and a head with a vector P for each class.

Under the head `proxies` (proxy-NCA) a class's logit is −½‖e(x) − P‖², and under `softmax` it is e(x)·P plus
a learned offset. A method sees one flat vector of weights, so it works with any learner: the encoder's, the
head's, and last the buffers, such as batch normalisation's statistics. No gradient moves a buffer.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from pateraser_fl import Encoder
from pateraser_fl.arrays import Arrays, Floats

Head: TypeAlias = Literal["proxies", "softmax"]
Batches: TypeAlias = Iterable[tuple[Floats, Floats]]
"""Standardised rows, with their targets."""
Backward: TypeAlias = Callable[[Floats, bool], list[Floats]]
"""From each row's slope in the (n, m) embedding to the sum of the rows' gradients, in flat pieces.

With True, to the sum of their squares.
"""
Slope: TypeAlias = Callable[[Floats, Floats], Floats]
"""A loss, as its derivative in the logits given the (n, classes) probabilities and the rows' targets."""

cross_entropy_slope: Slope = np.subtract

_PROXY_SPREAD = 0.3
"""Starting proxies lie about one unit apart in 8 dimensions, so that the first predictions are mild."""


class Sgd(NamedTuple):
    """The settings of PyTorch's optimiser of that name. The momentum starts at 0 in each local training."""

    rate: float
    momentum: float = 0.0
    decay: float = 0.0


def logits_of(embedding: Floats, proxies: Floats, offsets: Floats) -> Floats:
    """Without offsets, −½‖e − P‖² less the −½‖e‖² that all classes share. It takes tensors too."""
    if not len(offsets):
        offsets = -0.5 * (proxies * proxies).sum(axis=1)
    return embedding @ proxies.T + offsets


def softmax(logits: Floats) -> Floats:
    """The probabilities of (n, classes) logits."""
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def initial_layer(random: np.random.Generator, n_inputs: int, n_outputs: int) -> Floats:
    """Uniform within ±1/√inputs, as PyTorch starts a linear layer."""
    return random.uniform(-1, 1, n_inputs * n_outputs) / np.sqrt(n_inputs)


def no_values() -> Floats:
    """An array that a network does not have."""
    return np.empty(0)


@dataclass(frozen=True, eq=False)
class ProxyEncoder(Encoder):
    """A trained encoder with its head, which makes it a classifier too.

    Attributes:
        proxies: (classes, m), the vectors P of either head.
        offsets: (classes,) under the head `softmax`, and otherwise empty.
        layout: the names of the arrays in its `weights`.
    """

    layout: ClassVar[tuple[str, ...]]

    proxies: Floats
    offsets: Floats = field(default_factory=no_values, kw_only=True)

    @property
    def weights(self) -> Floats:
        """The learner's flat vector."""
        return np.concatenate([getattr(self, name) for name in self.layout], axis=None)

    @abstractmethod
    def learner(self, n_columns: int) -> "Learner":
        """The learner that trains it."""

    @property
    def head(self) -> Head:
        """Which head it has."""
        return "softmax" if len(self.offsets) else "proxies"

    def probabilities(self, points: Floats) -> Floats:
        """(n, classes) for standardised rows."""
        return softmax(logits_of(self.transform(points), self.proxies, self.offsets))

    def to_arrays(self) -> Arrays:
        return {name: array for name, array in super().to_arrays().items() if array.size}


@dataclass(frozen=True)
class Learner(ABC):
    """The operations on flat weights that the methods need, for an encoder with `n_outputs` outputs."""

    n_columns: int
    n_classes: int
    n_outputs: int
    head: Head = field(default="proxies", kw_only=True)
    n_buffers: int = field(default=0, kw_only=True)

    @property
    @abstractmethod
    def first_layer(self) -> slice | None:
        """Where the first layer's weights lie; None if the encoder is that layer alone."""

    @abstractmethod
    def initial_encoder(self, random: np.random.Generator) -> Floats:
        """The starting weights of the encoder, followed by its buffers."""

    @abstractmethod
    def embed(self, weights: Floats, points: Floats) -> tuple[Floats, Backward]:
        """The (n, m) embedding of standardised rows in training, and the way back to the gradient."""

    @abstractmethod
    def encoder(self, weights: Floats) -> ProxyEncoder:
        """Those weights as a model's encoder."""

    def initial(self, random: np.random.Generator) -> Floats:
        """Starting weights, drawn from that generator."""
        if self.head == "softmax":
            head = np.r_[
                initial_layer(random, self.n_outputs, self.n_classes), np.zeros(self.n_classes)
            ]
        else:
            head = random.normal(0, _PROXY_SPREAD, self.n_classes * self.n_outputs)
        encoder = self.initial_encoder(random)
        return np.insert(encoder, len(encoder) - self.n_buffers, head)

    def head_of(self, weights: Floats) -> tuple[Floats, Floats]:
        """Views of the (classes, m) proxies and of the offsets."""
        end = len(weights) - self.n_buffers
        middle = end - self.n_classes if self.head == "softmax" else end
        proxies = weights[middle - self.n_classes * self.n_outputs : middle]
        return proxies.reshape(self.n_classes, -1), weights[middle:end]

    def proxies(self, weights: Floats) -> Floats:
        """A view of the (classes, m) proxies."""
        return self.head_of(weights)[0]

    def buffers(self, vectors: Floats) -> Floats:
        """A view of the buffers of one vector or of several."""
        return vectors[..., vectors.shape[-1] - self.n_buffers :]

    def without_buffers(self, vectors: Floats) -> Floats:
        """A copy with 0 for the buffers: a direction, such as noise, that may be added to the weights."""
        vectors = vectors.copy()
        self.buffers(vectors)[:] = 0
        return vectors

    def track(self, weights: Floats, points: Floats) -> Floats:
        """The weights, with the buffers that a training step on that batch leaves."""
        return weights

    def logits(self, weights: Floats, points: Floats) -> Floats:
        """(n, classes) for standardised rows, as the model predicts them."""
        return logits_of(self.encoder(weights).transform(points), *self.head_of(weights))

    def gradient(
        self, weights: Floats, points: Floats, targets: Floats, loss: Slope = cross_entropy_slope
    ) -> Floats:
        """The gradient of the rows' mean loss. For cross-entropy, `targets` are any probabilities."""
        embedding, backward = self.embed(weights, points)
        proxies, offsets = self.head_of(weights)
        slope = loss(softmax(logits_of(embedding, proxies, offsets)), targets) / len(points)
        of_proxies = slope.T @ embedding
        of_offsets = slope.sum(axis=0)
        if self.head == "proxies":
            of_proxies -= of_offsets[:, None] * proxies
        return self._joined(backward(slope @ proxies, False), of_proxies, of_offsets)

    def gradient_and_fisher(
        self, weights: Floats, points: Floats, targets: Floats
    ) -> tuple[Floats, Floats]:
        """The mean of the rows' cross-entropy gradients, and of their squares (the empirical Fisher)."""
        embedding, backward = self.embed(weights, points)
        proxies, offsets = self.head_of(weights)
        slope = softmax(logits_of(embedding, proxies, offsets)) - targets
        gaps = embedding[:, None] - proxies if self.head == "proxies" else embedding[:, None]
        by_row = slope[:, :, None] * gaps
        pull = slope @ proxies
        gradient = self._joined(backward(pull, False), by_row.sum(axis=0), slope.sum(axis=0))
        fisher = self._joined(backward(pull, True), (by_row**2).sum(axis=0), (slope**2).sum(axis=0))
        return gradient / len(points), fisher / len(points)

    def descend(
        self, start: Floats, batches: Batches, sgd: Sgd, loss: Slope = cross_entropy_slope
    ) -> Floats:
        """How far a step on each batch moves the weights, and their buffers."""
        weights = start
        velocity = np.zeros_like(start)
        kept = 1 - sgd.rate * sgd.decay
        for points, targets in batches:
            step = self.gradient(weights, points, targets, loss)
            if sgd.momentum:
                step += sgd.momentum * velocity
                velocity = step + sgd.decay * weights
            weights = kept * weights - sgd.rate * step
        return weights - start

    def _joined(self, pieces: list[Floats], of_proxies: Floats, of_offsets: Floats) -> Floats:
        pieces.append(of_proxies.ravel())
        if self.head == "softmax":
            pieces.append(of_offsets)
        return np.concatenate([*pieces, np.zeros(self.n_buffers)])
