"""PyTorch factories for the tests."""

import numpy as np
import torch
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm


def small(n_columns):
    return nn.Sequential(nn.Linear(n_columns, 6), nn.Tanh(), nn.Linear(6, 3))


def regularised(n_columns):
    frozen = nn.Linear(n_columns, 6).requires_grad_(False)
    return nn.Sequential(
        frozen, nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Dropout(0.3), nn.Linear(6, 3)
    )


def linear(n_columns):
    return nn.Linear(n_columns, 3)


def wrong_width(n_columns):
    return nn.Linear(n_columns + 1, 3)


def flat(n_columns):
    return nn.Sequential(nn.Linear(n_columns, 1), nn.Flatten(0))


def spectral(n_columns):
    return nn.Sequential(spectral_norm(nn.Linear(n_columns, 6)), nn.ReLU(), nn.Linear(6, 3))


def lazy(n_columns):
    return nn.Sequential(nn.LazyLinear(6), nn.ReLU(), nn.LazyLinear(3))


def untracked(n_columns):
    return nn.Sequential(nn.Linear(n_columns, 3), nn.BatchNorm1d(3, track_running_stats=False))


class OneLayer(nn.Module):
    def __init__(self, n_columns):
        super().__init__()
        self.layer = nn.Linear(n_columns, 8)


class AlwaysDrops(OneLayer):
    def forward(self, rows):
        return nn.functional.dropout(self.layer(rows))


class Squeezes(OneLayer):
    def forward(self, rows):
        return self.layer(rows).squeeze()


class Remembers(OneLayer):
    """It centres its rows on the last batch's mean, which is a plain attribute."""

    def forward(self, rows):
        if self.training:
            self.mean = rows.mean(0)
        return self.layer(rows - getattr(self, "mean", 0))


class RemembersInABuffer(Remembers):
    def __init__(self, n_columns):
        super().__init__(n_columns)
        self.register_buffer("mean", torch.zeros(n_columns))


def unseeded(n_columns):
    frozen = nn.Linear(n_columns, 6).requires_grad_(False)
    frozen.weight.copy_(torch.tensor(np.random.default_rng().normal(size=(6, n_columns))))
    return nn.Sequential(frozen, nn.Linear(6, 3))


class Images(nn.Sequential):
    """As in a tutorial: it takes no argument, and reshapes by `view`."""

    def __init__(self):
        super().__init__(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Dropout(0.1))

    def forward(self, images):
        assert images.shape[1:] == (2, 6, 5) and images.dtype == torch.float32
        return super().forward(images).view(len(images), -1)


class Bounded(nn.Sequential):
    """One buffer is 7 for ever, and training moves the other from 0 to 1."""

    def __init__(self, n_columns):
        super().__init__(*small(n_columns))
        self.register_buffer("constant", torch.tensor(7.0))
        self.register_buffer("tracked", torch.tensor(0.0))

    def forward(self, rows):
        if self.training:
            self.tracked.fill_(1)
        return super().forward(rows)
