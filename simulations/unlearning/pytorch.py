"""Any PyTorch module as a learner: `learner=module:factory`, where `factory(n_columns)` makes the encoder.

It runs on the CPU in double precision. Only trainable parameters are learned, so a layer with running
statistics, such as batch normalisation, keeps those that it starts with. Starting weights and dropout follow
the seed, so `fedavg` still equals its retraining bit for bit.
"""

import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np

from pateraser_fl import InputError
from pateraser_fl.arrays import Floats
from pateraser_fl.errors import place_of
from pateraser_fl.methods.registry import import_own
from simulations.unlearning.learner import Backward, Learner, ProxyEncoder

try:
    import torch
except ImportError:
    raise InputError(
        "A learner of your own needs PyTorch; install the extra: pateraser-fl[torch]."
    ) from None

_LOCK = threading.RLock()
"""Clients may be threads, and they share the module and PyTorch's generator."""


@dataclass(frozen=True, eq=False)
class TorchEncoder(ProxyEncoder):
    """The trainable parameters, as one vector, of the module that `factory` names."""

    factory: ClassVar[str]
    parameters: Floats

    @property
    def weights(self) -> Floats:
        return np.concatenate([self.parameters, self.proxies.ravel()])

    def learner(self, n_columns: int) -> Learner:
        return torch_learner(self.factory, n_columns, len(self.proxies))

    def transform(self, points: Floats) -> Floats:
        with torch.no_grad():
            return _forward(self.factory, self.parameters, points, False)[0].numpy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.factory, self.proxies, self.parameters)


@cache
def encoder_class(factory: str) -> type[TorchEncoder]:
    """The encoder of that factory. Call this before loading a saved model, which never imports your code."""
    import_own(factory, "learner")
    return type("TorchEncoder", (TorchEncoder,), {"factory": factory, "kind": f"torch:{factory}"})


@dataclass(frozen=True)
class TorchLearner(Learner):
    """Trains the module that `factory` names."""

    factory: str

    @property
    def first_layer(self) -> slice | None:
        trained = _trained(_module(self.factory, self.n_columns))
        return (
            slice(trained[0].numel())
            if sum(parameter.ndim > 1 for parameter in trained) > 1
            else None
        )

    def initial_encoder(self, random: np.random.Generator) -> Floats:
        module = _build(self.factory, self.n_columns, int(random.integers(2**63)))
        return np.concatenate(
            [parameter.detach().numpy().ravel() for parameter in _trained(module)]
        )

    def embed(self, weights: Floats, points: Floats, training: bool) -> tuple[Floats, Backward]:
        embedding, leaves = _forward(self.factory, weights, points, training)

        def backward(slope: Floats, squared: bool) -> list[Floats]:
            seeds = torch.tensor(np.eye(len(slope))[:, :, None] * slope if squared else slope)
            found = torch.autograd.grad(
                embedding,
                leaves,
                seeds,
                retain_graph=True,
                allow_unused=True,
                is_grads_batched=squared,
            )
            pieces = []
            for gradient, leaf in zip(found, leaves, strict=True):
                if gradient is None:
                    gradient = torch.zeros_like(leaf)
                elif squared:
                    gradient = gradient.square().sum(0)
                pieces.append(gradient.numpy().ravel())
            return pieces

        return embedding.detach().numpy(), backward

    def encoder(self, weights: Floats) -> TorchEncoder:
        proxies = self.proxies(weights)
        return encoder_class(self.factory)(proxies, weights[: -proxies.size])


def torch_learner(factory: str, n_columns: int, n_classes: int) -> TorchLearner:
    """The learner, once the module has been seen to map rows to rows."""
    advice = (
        f"it must take the number of columns and return a module from (n, {n_columns}) to (n, m)."
    )
    try:
        with _LOCK:
            module = _in_mode(_module(factory, n_columns), False)
            shape = tuple(module(torch.zeros(3, n_columns, dtype=torch.float64)).shape)
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"Learner {factory} failed ({place_of(error)}: {error}); {advice}"
        ) from None
    if len(shape) != 2 or shape[0] != 3:
        raise InputError(f"Learner {factory} maps 3 rows to shape {shape}; {advice}")
    if not _trained(module):
        raise InputError(
            f"Learner {factory} has no trainable parameter; give its module a layer to learn."
        )
    return TorchLearner(n_columns, n_classes, shape[1], factory)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Starting weights and dropout follow the seed, and the caller's generator is left as it was."""
    with _LOCK:
        before = torch.default_generator.get_state()
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            torch.default_generator.set_state(before)


def _build(factory: str, n_columns: int, seed: int) -> Any:
    with _seeded(seed):
        return import_own(factory, "learner")(n_columns).double()


@cache
def _module(factory: str, n_columns: int) -> Any:
    """Built from one seed, so that its frozen parameters and buffers are the same in every process."""
    return _build(factory, n_columns, 0)


def _in_mode(module: Any, training: bool) -> Any:
    for layer in module.modules():
        layer.training = training and not hasattr(layer, "running_mean")
    return module


def _trained(module: Any) -> list[Any]:
    with _LOCK:
        return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _forward(
    factory: str, weights: Floats, points: Floats, training: bool
) -> tuple[Any, list[Any]]:
    """The embedding, and the copies of the weights that its graph starts from."""
    with _seeded(zlib.crc32(weights.tobytes())):
        module = _in_mode(_module(factory, points.shape[1]), training)
        leaves = {}
        start = 0
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                values = weights[start : start + parameter.numel()].reshape(parameter.shape)
                leaves[name] = torch.tensor(values, requires_grad=True)
                start = start + parameter.numel()
        return torch.func.functional_call(module, leaves, torch.tensor(points)), [*leaves.values()]


def _unpickled(factory: str, proxies: Floats, parameters: Floats) -> TorchEncoder:
    return encoder_class(factory)(proxies, parameters)
