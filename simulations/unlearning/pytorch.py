"""The learners in PyTorch: `cnn`, and `module:factory` for any module."""

import math
import zlib
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from typing import Any, ClassVar, Self

import numpy as np

from pateraser_fl import InputError
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.methods.registry import import_own
from simulations.unlearning.clients import bounded
from simulations.unlearning.learner import (
    Backward,
    Batches,
    Head,
    Learner,
    ProxyEncoder,
    Sgd,
    Slope,
    cross_entropy_slope,
    logits_of,
    no_values,
)
from simulations.unlearning.torch_network import (
    BATCH,
    Network,
    Tensor,
    Tensors,
    agree,
    flat,
    repeatable,
    torch,
)

_FISHER_ROWS = 16
"""The rows whose own gradients are in memory at once."""


@dataclass(frozen=True, eq=False)
class TorchEncoder(ProxyEncoder):
    """The state of the module that `factory` names. It scores on the CPU, wherever it was trained.

    A file of model format 2 has only the proxies and the parameters.

    Attributes:
        parameters, buffers: each as one vector.
        shape, sizes: those of its `Network`.
        witness: the embedding of the network's probe, by which a changed factory is noticed.
    """

    factory: ClassVar[str]
    layout = ("parameters", "proxies", "offsets", "buffers")
    descriptive = ("shape", "sizes", "witness")

    parameters: Floats
    buffers: Floats = field(default_factory=no_values)
    shape: Floats = field(default_factory=no_values)
    sizes: Floats = field(default_factory=no_values)
    witness: Floats = field(default_factory=no_values)

    def learner(self, n_columns: int) -> "TorchLearner":
        shaped = self if len(self.shape) else replace(self, shape=np.array([n_columns]))
        return shaped._learner

    @cached_property
    def _learner(self) -> "TorchLearner":
        """Kept, so that this model has its module also after a notebook has defined another."""
        shape = tuple(map(int, self.shape))
        sizes = tuple(map(int, self.sizes))
        return torch_learner(self.factory, shape, sizes, len(self.proxies), self.head, "cpu")

    def transform(self, points: Floats) -> Floats:
        learner = self.learner(points.shape[1])
        fits = len(self.parameters) == _count(learner.network.trained)
        self._require(fits and len(self.buffers) in (0, learner.n_buffers))
        state = learner.network.state(self.parameters, self.buffers)
        return learner.network.transform(state, points)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        encoder = cls(**arrays)
        if len(encoder.witness):
            probe = encoder._learner.network.probe
            encoder._require(agree(encoder.witness, encoder.transform(probe)))
        return encoder

    def _require(self, unchanged: bool) -> None:
        if not unchanged:
            raise InputError(
                f"Learner {self.factory} no longer makes the module that this model was trained with; "
                "restore its code, or train again."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.factory, self.to_arrays())


class CnnEncoder(TorchEncoder):
    """That of learner `cnn`. Its kind names this module, so that a saved model opens without any import."""

    factory = "cnn"


@cache
def encoder_class(factory: str) -> type[TorchEncoder]:
    """The encoder of that factory. Call this before loading a saved model, which never imports your code."""
    if factory == CnnEncoder.factory:
        return CnnEncoder
    import_own(factory, "learner")
    return type("TorchEncoder", (TorchEncoder,), {"factory": factory, "kind": f"torch:{factory}"})


@dataclass(frozen=True)
class TorchLearner(Learner):
    """Trains that network. Dropout follows the weights from which a pass or a training starts."""

    network: Network

    @property
    def first_layer(self) -> slice | None:
        trained = self.network.trained.values()
        ends = accumulate(map(Tensor.numel, trained))
        matrices = [
            slice(end - parameter.numel(), end)
            for parameter, end in zip(trained, ends, strict=True)
            if parameter.ndim > 1
        ]
        return matrices[0] if len(matrices) > 1 else None

    def initial_encoder(self, random: np.random.Generator) -> Floats:
        return self.network.initial(int(random.integers(2**63)))

    def encoder(self, weights: Floats) -> TorchEncoder:
        network = self.network
        proxies, offsets = self.head_of(weights)
        encoder = encoder_class(network.factory)(
            proxies,
            weights[: _count(network.trained)],
            self.buffers(weights),
            np.array(network.shape),
            np.array(network.sizes),
            offsets=offsets,
        )
        return replace(encoder, witness=bounded(encoder.transform(network.probe)))

    def logits(self, weights: Floats, points: Floats) -> Floats:
        embedding = self.network.transform(self._state(weights), points)
        return logits_of(embedding, *self.head_of(weights))

    def embed(self, weights: Floats, points: Floats) -> tuple[Floats, Backward]:
        network = self.network
        state = self._state(weights)
        trained = {name: state[name] for name in network.trained}
        rows = network.tensor(points)
        with repeatable(_seed(weights), network.device):
            embedding = network.forward(state, rows, training=True)

        def of_one_row(trained: Tensors, row: Tensor, slope: Tensor) -> Tensor:
            # In training, batch normalisation would tie a row's gradient to the other rows.
            return network.forward(state | trained, row[None], training=False)[0] @ slope

        @torch.no_grad()
        def squares(rows: Tensor, slopes: Tensor) -> Floats:
            by_row = torch.vmap(torch.func.grad(of_one_row), (None, 0, 0))
            gradients = by_row(trained, rows, slopes).values()
            return flat(gradient.square().sum(0) for gradient in gradients)

        def backward(slope: Floats, squared: bool) -> list[Floats]:
            slopes = network.tensor(slope)
            with repeatable(0, network.device):
                if squared:
                    parts = map(squares, rows.split(_FISHER_ROWS), slopes.split(_FISHER_ROWS))
                    return [sum(parts, np.zeros(1))]
                leaves = list(trained.values())
                gradients = torch.autograd.grad(embedding, leaves, slopes, materialize_grads=True)
            return [flat(gradients)]

        return flat([embedding]).reshape(embedding.shape), backward

    def gradient(
        self, weights: Floats, points: Floats, targets: Floats, loss: Slope = cross_entropy_slope
    ) -> Floats:
        """In parts, since a method may ask for all of a client's rows."""
        total = np.zeros_like(weights)
        for at in np.array_split(np.arange(len(points)), 1 + len(points) // (2 * BATCH)):
            total += len(at) * super().gradient(weights, points[at], targets[at], loss)
        return total / len(points)

    def track(self, weights: Floats, points: Floats) -> Floats:
        if not self.n_buffers:
            return weights
        state = self._state(weights)
        with repeatable(_seed(weights), self.network.device), torch.no_grad():
            self.network.forward(state, self.network.tensor(points), training=True)
        return np.r_[weights[: -self.n_buffers], flat(state[name] for name in self.network.buffers)]

    def descend(
        self, start: Floats, batches: Batches, sgd: Sgd, loss: Slope = cross_entropy_slope
    ) -> Floats:
        """The weights stay on the device, in single precision, until the last step."""
        network = self.network
        state = self._state(start)
        head: Any = [network.tensor(array).requires_grad_() for array in self.head_of(start)]
        leaves = [*(state[name] for name in network.trained), *head]
        velocities = list(map(torch.zeros_like, leaves))
        with repeatable(_seed(start), network.device):
            for points, targets in batches:
                embedding: Any = network.forward(state, network.tensor(points), training=True)
                logits: Any = logits_of(embedding, *head)
                slope = loss(logits.detach().softmax(1).cpu().numpy(), targets)
                slopes = network.tensor(slope / len(points))
                gradients = torch.autograd.grad(logits, leaves, slopes, materialize_grads=True)
                # This is torch.optim.SGD, whose import alone takes seconds.
                for leaf, gradient, velocity in zip(leaves, gradients, velocities, strict=True):
                    velocity.mul_(sgd.momentum).add_(gradient.add(leaf.data, alpha=sgd.decay))
                    leaf.data.sub_(velocity, alpha=sgd.rate)
        return flat([*leaves, *(state[name] for name in network.buffers)]) - start

    def _state(self, weights: Floats) -> Tensors:
        return self.network.state(weights, self.buffers(weights))


@lru_cache(maxsize=16)
def torch_learner(
    factory: str,
    shape: tuple[int, ...],
    sizes: tuple[int, ...],
    n_classes: int,
    head: Head,
    device: str,
) -> TorchLearner:
    """The learner of that `Network`, once it has passed its rehearsal."""
    network = Network(factory, shape, sizes, device)
    network.rehearse()
    width = network.score_probe().shape[1]
    n_buffers = _count(network.buffers)
    return TorchLearner(math.prod(shape), n_classes, width, network, head=head, n_buffers=n_buffers)


def _count(tensors: Tensors) -> int:
    return sum(tensor.numel() for tensor in tensors.values())


def _seed(weights: Floats) -> int:
    return zlib.crc32(np.ascontiguousarray(weights).data)


def _unpickled(factory: str, arrays: Arrays) -> TorchEncoder:
    return encoder_class(factory)(**arrays)
