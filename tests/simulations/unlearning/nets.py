"""PyTorch factories for the tests."""

from torch import nn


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
