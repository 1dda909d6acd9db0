"""Matrix factorisation for a pair of ids, by alternating least squares (Koren et al., 2009)."""

import numpy as np
from scipy.sparse import csr_array

RANK, ROUNDS = 8, 8


def factorise(
    left: csr_array, right: csr_array, y: np.ndarray, weight: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """A vector for each level of two one-hot matrices, whose dot products approximate `y`."""
    weights, totals = (csr_array(left.T @ right.multiply(v[:, None])) for v in (weight, weight * y))
    of_right = np.random.default_rng(0).normal(size=(right.shape[1], RANK))
    for _ in range(ROUNDS):  # The leading singular vectors are a far better start than noise.
        of_right = np.linalg.qr(totals.T @ (totals @ of_right))[0]
    of_right *= (right.shape[1] / RANK) ** 0.5
    for _ in range(ROUNDS):
        of_left = _least_squares(weights, totals, of_right, penalty)
        of_right = _least_squares(weights.T, totals.T, of_left, penalty)
    return of_left, of_right


def dot_products(
    left: csr_array, right: csr_array, factors: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    return np.einsum("ij,ij->i", left @ factors[0], right @ factors[1])


def _least_squares(
    weights: csr_array, totals: csr_array, others: np.ndarray, penalty: float
) -> np.ndarray:
    rank = others.shape[1]
    outer = (others[:, :, None] * others[:, None]).reshape(len(others), -1)
    gram = (weights @ outer).reshape(-1, rank, rank) + penalty * np.eye(rank)
    return np.linalg.solve(gram, (totals @ others)[..., None])[..., 0]
