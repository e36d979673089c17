"""A user's PyTorch module, or the built-in CNN, as a function of flat weights and flat rows.

The module itself never changes: each pass is given its tensors. Passes are seeded and take one thread, since
more would sum in another order. So `fedavg` still equals its retraining bit for bit.
"""

import inspect
import math
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from pateraser_fl import InputError
from pateraser_fl.arrays import Floats
from pateraser_fl.errors import place_of
from pateraser_fl.methods.registry import import_own

try:
    import torch
    from torch import Tensor, nn
except ImportError:
    raise InputError(
        "This learner needs PyTorch; install the extra: pateraser-fl[torch]."
    ) from None

Tensors: TypeAlias = dict[str, Tensor]

BATCH = 256
"""The rows that are scored at once."""
_LOCK = threading.RLock()
"""Clients may be threads, and they share the module and PyTorch's settings."""


def cnn(shape: tuple[int, ...], filters: int, hidden: int) -> nn.Module:
    """McMahan et al.'s network up to its last layer: two pooled 5 × 5 convolutions and a dense layer.

    It starts from He's weights. The CPU's kernels are fastest with the channels last.
    """
    layers: list[nn.Module] = []
    for sizes in ((shape[0], filters), (filters, 2 * filters)):
        layers += [nn.Conv2d(*sizes, 5, padding=2), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()]
    pixels = math.prod(math.ceil(side / 4) for side in shape[1:])
    module: Any = nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(2 * filters * pixels, hidden), nn.ReLU()
    )
    for weight in module.parameters():
        if weight.ndim > 1:
            nn.init.kaiming_uniform_(weight, nonlinearity="relu")
    return module.to(memory_format=torch.channels_last)


@contextmanager
def repeatable(seed: int, device: str) -> Iterator[None]:
    """Inside, PyTorch gives the same bits every time. The caller's generators and settings come back."""
    with _LOCK, ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if device == "cuda" else []))
        torch.default_generator.manual_seed(seed)
        if torch.get_num_threads() > 1:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        if device == "cuda":
            torch.cuda.manual_seed(seed)
            stack.callback(
                torch.use_deterministic_algorithms,
                torch.are_deterministic_algorithms_enabled(),
                warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
            )
            torch.use_deterministic_algorithms(True)
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True))
        yield


def flat(tensors: Iterable[Tensor]) -> Floats:
    """Their values as one vector."""
    pieces = [tensor.detach().cpu().numpy() for tensor in tensors]
    return np.concatenate([[], *pieces], axis=None, dtype=np.float64)


@dataclass(frozen=True)
class Network:
    """The module of a factory, for rows of one shape: (columns,) or (channels, height, width).

    Attributes:
        sizes: the further arguments of `cnn`.
    """

    factory: str
    shape: tuple[int, ...]
    sizes: tuple[int, ...]
    device: str

    def build(self, seed: int) -> nn.Module:
        """A new module on the CPU, so that its starting weights are the same for either device."""
        make: Any = cnn if self.factory == "cnn" else import_own(self.factory, "learner")
        parameters = inspect.signature(make).parameters.values()
        if len(self.shape) == 1:
            arguments: list[Any] = list(self.shape[: len(parameters)])
        elif any(one.default is one.empty and one.kind < one.VAR_POSITIONAL for one in parameters):
            arguments = [self.shape, *self.sizes]
        else:
            arguments = []
        with repeatable(seed, "cpu"):
            module: nn.Module = make(*arguments)
            module.to("cpu", torch.float32).eval()
            if any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
                module(torch.zeros(2, *self.shape))
        return module

    @cached_property
    def module(self) -> nn.Module:
        """Built from one seed, so that its frozen parameters are the same in every process."""
        return self.build(0).to(self.device)

    @cached_property
    def trained(self) -> Tensors:
        """The module's trainable parameters."""
        return {name: one for name, one in self.module.named_parameters() if one.requires_grad}

    @cached_property
    def buffers(self) -> Tensors:
        """Those that are part of the model: all but infinite masks, and BatchNorm's count of batches."""
        return {
            name: one
            for name, one in self.module.named_buffers()
            if one.isfinite().all() and not name.endswith("num_batches_tracked")
        }

    @cached_property
    def probe(self) -> Floats:
        """Four arbitrary rows."""
        return np.cos(np.arange(4.0 * math.prod(self.shape)) ** 2).reshape(4, -1)

    def initial(self, seed: int) -> Floats:
        """The trainable parameters of a new module, and then its buffers."""
        module = self.build(seed)
        parameters = map(module.get_parameter, self.trained)
        buffers = map(module.get_buffer, self.buffers)
        return flat([*parameters, *buffers])

    def tensor(self, values: Floats) -> Tensor:
        """A copy in single precision, on the device."""
        return torch.from_numpy(values.astype(np.float32)).to(self.device)

    def state(self, *vectors: Floats) -> Tensors:
        """New tensors for a pass: the module's, with the values of a vector of parameters and of buffers."""
        with _LOCK:
            tensors = self.trained | dict(self.module.named_buffers())
        state = {name: one.detach().clone() for name, one in tensors.items()}
        for values, names in zip(vectors, (self.trained, self.buffers), strict=False):
            for name in names if len(values) else ():
                tensor = state[name]
                piece, values = np.split(values, [tensor.numel()])
                piece = piece if tensor.is_floating_point() else np.rint(piece)
                tensor.copy_(torch.tensor(piece).view(tensor.shape))
        for name in self.trained:
            state[name].requires_grad_()
        return state

    def forward(self, state: Tensors, rows: Tensor, *, training: bool) -> Tensor:
        """The embedding; call it where all is `repeatable`. Training changes the buffers in `state`."""
        self.module.train(training)
        if len(rows) == 1:  # one row has no variance, so it takes the running statistics
            for layer in self.module.modules():
                if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                    layer.eval()
        rows = rows.view(-1, *self.shape)
        embedding: Tensor = torch.func.functional_call(self.module, state, rows)
        return embedding

    def transform(self, state: Tensors, points: Floats, seed: int = 0) -> Floats:
        """The (n, m) embedding of a finished model."""
        some = points if len(points) else self.probe  # a module need not take an empty batch
        batches = np.split(some, range(BATCH, len(some), BATCH))
        with repeatable(seed, self.device), torch.no_grad():
            pieces = [self.forward(state, self.tensor(rows), training=False) for rows in batches]
        return torch.cat(pieces)[: len(points)].double().cpu().numpy()

    def score_probe(self, n_rows: int = 4, seed: int = 0) -> Floats:
        """A new module's embedding of the probe's first rows."""
        return self.transform(self.state(), self.probe[:n_rows], seed)

    def rehearse(self) -> None:
        """Try scoring and training once, and raise `InputError` with the cause if either cannot work."""
        if self.factory == "cnn" and len(self.shape) == 1:
            raise InputError(
                "Learner cnn needs images, and these rows are a table's; use learner=mlp."
            )
        if self.device == "cuda":
            if not torch.cuda.is_available():
                raise InputError(
                    "PyTorch finds no CUDA device; install its CUDA build, or use device=cpu."
                )
            # Without this, cuBLAS is not deterministic.
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        try:
            fault = self._fault()
        except Exception as error:  # a user's code may raise anything
            fault = (
                f"failed ({place_of(error)}: {error}); given at most the number of columns or an "
                "image's shape, it must return a module from "
                f"(n, {', '.join(map(str, self.shape))}) to (n, m), in float32"
            )
        if fault:
            raise InputError(f"Learner {self.factory} {fault}.")

    def _fault(self) -> str | None:
        if not self.trained:
            return "has no trainable parameter; give its module a layer to learn"
        first = self.score_probe()
        if first.ndim != 2 or len(first) != len(self.probe):
            return f"maps 4 rows to shape {first.shape}; it must give (n, m)"
        if not np.isfinite(first).all():
            return "gives values that are not finite; check its layers"
        if not agree(first, self.score_probe(seed=1)):
            return "is random outside training; use nn.Dropout, or pass training=self.training"
        if not agree(first[:2], self.score_probe(2)):
            return (
                "gives a row an output that depends on the other rows of its batch; let batch "
                "normalisation track its running statistics, or use LayerNorm"
            )
        if not agree(first[:1], self.score_probe(1)):
            return "gives another shape for a single row; give squeeze() its dimension"

        trainings = []
        for _ in range(2):
            with repeatable(0, self.device):
                embedding = self.forward(self.state(), self.tensor(self.probe), training=True)
                embedding.sum().backward()
            trainings.append(flat([embedding]))
        if not (agree(*trainings) and agree(first, self.score_probe())):
            return (
                "trains with state or random numbers that PyTorch does not know; keep state by "
                "register_buffer, and draw from PyTorch's generator"
            )
        if not agree(first, replace(self).score_probe()):
            return "gives another module each time; draw its weights from PyTorch's generator"
        return None


def agree(first: Floats, second: Floats) -> bool:
    """Whether two outputs are equal up to single precision's rounding, which differs between machines."""
    limit = 1e-3 * np.abs(first).max() + 1e-6
    return first.shape == second.shape and np.allclose(first, second, 0, limit, equal_nan=True)
