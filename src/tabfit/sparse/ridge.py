"""Ridge regression on blocks of sparse columns, for all folds at once."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from tabfit.sparse.product import Product, Sparse, side_by_side

# The solver stops once a step would gain about this share of the loss that is left.
MOST_ITERATIONS, TOLERANCE = 100, 1e-5
# The n-grams of a word come together, so the diagonal understates the curvature of rare ones.
DAMPING = 10
PENALTY_STEP, MOST_PENALTY_STEPS = 2.5, 8
# A gain counts from this many standard errors.
SIGNIFICANT = 2.0


def solve_ridge(
    x: Sparse,
    y: np.ndarray,
    weight: np.ndarray,
    penalty: np.ndarray | float,
    start: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """One regression with an intercept for each column of `y` and `weight`, both [rows, fits].

    By preconditioned conjugate gradients; SciPy's take one system at a time, at several times the
    cost. `start` is a guess at the coefficients.

    Returns the coefficients, [columns, fits], and the centred fitted values.
    """
    x, y, weight = x.astype(np.float32), y.astype(np.float32), weight.astype(np.float32)
    penalty, transposed = np.asarray(penalty, np.float32).reshape(-1, 1), x.T
    shares = weight / weight.sum(axis=0).clip(min=1e-30)

    def dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", left, right)

    def centred(values: np.ndarray) -> np.ndarray:
        return values - dot(shares, values)

    diagonal = transposed.power(2) @ weight + penalty * (DAMPING if isinstance(x, Product) else 1)
    errors = centred(y)
    least_loss = 1e-6 * dot(weight, errors**2)
    coefficients = np.zeros_like(diagonal) if start is None else start.copy()
    if start is not None:
        errors = errors - centred(x @ start)
    residual = transposed @ (weight * errors) - penalty * coefficients
    direction = residual / diagonal
    size = dot(residual, direction)
    loss = dot(weight, errors**2) + dot(penalty * coefficients, coefficients)
    for _ in range(MOST_ITERATIONS):
        if (size <= TOLERANCE * np.maximum(loss, least_loss)).all():
            break
        change = transposed @ (weight * centred(x @ direction)) + penalty * direction
        step = size / dot(direction, change).clip(min=1e-30)
        coefficients += step * direction
        loss -= step * size
        residual -= step * change
        scaled = residual / diagonal
        size, previous = dot(residual, scaled), size
        direction = scaled + size / previous.clip(min=1e-30) * direction
    return coefficients, centred(x @ coefficients)


def solve_blocks(
    blocks: list[Sparse], penalties: list[float], y: np.ndarray, weight: np.ndarray
) -> list[np.ndarray]:
    """The coefficients of each block in one joint regression."""
    widths = [block.shape[1] for block in blocks]
    x = side_by_side(blocks)
    coefficients, _ = solve_ridge(x, y, weight, np.repeat(penalties, widths))
    return np.split(coefficients, np.cumsum(widths)[:-1])


class Folds(NamedTuple):
    fold: np.ndarray
    """For each row, the fit that has not seen it."""
    training: np.ndarray
    """[rows, fits]: each row's weight in each fit."""
    weight: np.ndarray
    """Of each row's error."""
    unit: np.ndarray
    """Rows of one unit, such as copies of a row, are one piece of evidence."""

    def held_out(self, residuals: np.ndarray) -> np.ndarray:
        """Each row's out-of-fold residual, less its fold's mean, which no term can know."""
        errors = residuals[np.arange(len(self.fold)), self.fold]
        totals, weights = (np.bincount(self.fold, self.weight * v) for v in (errors, 1))
        return errors - (totals / weights.clip(min=1e-30))[self.fold]

    def loss(self, residuals: np.ndarray) -> float:
        return float(self.weight @ self.held_out(residuals) ** 2)

    def improves(self, before: np.ndarray, after: np.ndarray) -> bool:
        """A paired test of the out-of-fold squared errors."""
        by_row = self.weight * (self.held_out(before) ** 2 - self.held_out(after) ** 2)
        gains = np.bincount(self.unit, by_row)
        return bool(gains.sum() > SIGNIFICANT * gains.std() * len(gains) ** 0.5)


class Block(NamedTuple):
    x: Sparse
    penalty: float
    coefficients: np.ndarray
    fitted: np.ndarray


@dataclass(frozen=True)
class AdditiveModel:
    """A sum of blocks, each with the penalty that is best out of fold, by backfitting."""

    folds: Folds
    residuals: np.ndarray
    """[rows, fits]."""
    blocks: Mapping[Hashable, Block] = field(default_factory=dict)

    def with_block(self, key: Hashable, x: Sparse, penalty: float) -> Self:
        """With the block added, or fitted again. The search for its penalty starts at `penalty`."""
        earlier = self.blocks.get(key)
        y = self.residuals + (earlier.fitted if earlier else 0)

        def tried(penalty: float, near: Block | None) -> tuple[float, Block]:
            start = near.coefficients if near else None
            block = Block(x, penalty, *solve_ridge(x, y, self.folds.training, penalty, start))
            return self.folds.loss(y - block.fitted), block

        loss, best = tried(penalty, earlier)
        for factor in (PENALTY_STEP, 1 / PENALTY_STEP):
            for _ in range(MOST_PENALTY_STEPS):
                next_loss, block = tried(best.penalty * factor, best)
                if next_loss >= loss * (1 - 1e-5):
                    break
                loss, best = next_loss, block
            if best.penalty != penalty:
                break
        return replace(self, residuals=y - best.fitted, blocks={**self.blocks, key: best})

    def backfitted(self) -> Self:
        model = self
        for key, block in self.blocks.items():
            model = model.with_block(key, block.x, block.penalty)
        return model

    def or_better(self, other: Self) -> Self:
        return other if self.folds.improves(self.residuals, other.residuals) else self

    def promise(self, x: Sparse) -> float:
        """How alike the residuals of rows that share terms are: a score test, as a z-score."""
        errors = self.folds.held_out(self.residuals) * self.folds.weight
        squares = x.tocsr().T.power(2) @ errors**2
        spread = np.sqrt(2 * (squares**2).sum())
        return float((((x.T @ errors) ** 2).sum() - squares.sum()) / spread) if spread else 0.0
