"""Weighted ridge regression for a stack of members, with many penalties from one decomposition."""

from typing import NamedTuple

import torch
from torch import Tensor

# Few enough to stay in the cache.
PIECE_ROWS = 512


class Spectrum(NamedTuple):
    """Of the centred features. `means` is [members, width + 2, 1], of [features, 1, target]."""

    means: Tensor
    variances: Tensor
    directions: Tensor
    projected: Tensor


class Ridge:
    """Takes rows a block at a time. With fewer rows than features, it works on pairs of rows."""

    def __init__(self, is_wide: bool) -> None:
        self._is_wide = is_wide
        self._rows: list[Tensor] = []
        self._products: Tensor | None = None

    def add(self, inputs: Tensor, y: Tensor, weight: Tensor) -> None:
        """[members, rows, width], and [members, rows] twice."""
        whole = torch.cat([inputs, torch.stack([torch.ones_like(y), y], dim=2)], dim=2)
        roots = weight.double().sqrt()[..., None]
        for piece, root in zip(whole.split(PIECE_ROWS, 1), roots.split(PIECE_ROWS, 1), strict=True):
            rows = piece.double().mul_(root)
            if self._is_wide:
                self._rows.append(rows)
            elif self._products is None:
                self._products = rows.mT @ rows
            else:
                self._products.baddbmm_(rows.mT, rows)

    def solve(self, penalties: Tensor) -> tuple[Tensor, Tensor]:
        """[members, penalties] → weights, [members, width, penalties], and their biases."""
        if self._products is None:
            means, variances, directions, projected = _from_rows(torch.cat(self._rows, dim=1))
        else:
            means, variances, directions, projected = _from_products(self._products)
        # Directions without variance, such as the sum of a one-hot block, hold only rounding.
        projected *= variances[..., None] > 1e-13 * variances[:, -1:, None]
        curvature = variances.clamp(min=1e-30)[..., None] + penalties[:, None]
        weights = directions @ (projected / curvature)
        return weights, means[:, -1:] - means[:, :-2].mT @ weights


def _from_products(products: Tensor) -> Spectrum:
    total = products[:, -2:-1, -2:-1].clone()
    means = products[:, :, -2:-1] / total
    centred = products.baddbmm_(total * means, means.mT, alpha=-1)
    variances, directions = torch.linalg.eigh(centred[:, :-2, :-2])
    return Spectrum(means, variances, directions, directions.mT @ centred[:, :-2, -1:])


def _from_rows(rows: Tensor) -> Spectrum:
    roots = rows[..., -2:-1].clone()
    means = rows.mT @ roots / (roots.mT @ roots)
    centred = rows.baddbmm_(roots, means.mT, alpha=-1)
    inputs, y = centred[..., :-2], centred[..., -1:]
    variances, mixtures = torch.linalg.eigh(inputs @ inputs.mT)
    # These directions are too long by a factor, and the projections too short by the same.
    return Spectrum(means, variances, inputs.mT @ mixtures, mixtures.mT @ y)
