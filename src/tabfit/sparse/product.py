"""A sparse matrix kept as the product of two, which together have far fewer entries."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from scipy.sparse import block_diag, csr_array, eye_array, hstack


@dataclass(frozen=True)
class Product:
    """Such as [rows, words] × [words, character n-grams], with the methods of a `csr_array`."""

    left: csr_array
    right: csr_array

    @property
    def shape(self) -> tuple[int, int]:
        return self.left.shape[0], self.right.shape[1]

    @property
    def T(self) -> Self:
        return type(self)(self.right.T, self.left.T)

    def __matmul__(self, other: np.ndarray) -> np.ndarray:
        return self.left @ (self.right @ other)

    def __getitem__(self, index: Any) -> Self:
        """`[rows]` or `[:, columns]`."""
        if not isinstance(index, tuple):
            return type(self)(self.left[index], self.right)
        right = self.right[index]
        used = np.flatnonzero(np.diff(right.indptr))
        return type(self)(self.left[:, used], right[used])

    def astype(self, dtype: type) -> Self:
        return type(self)(self.left.astype(dtype), self.right.astype(dtype))

    def multiply(self, by_column: np.ndarray) -> Self:
        return type(self)(self.left, csr_array(self.right.multiply(by_column)))

    def power(self, n: int) -> Self:
        """Exact only where an entry is a single product."""
        return type(self)(self.left.power(n), self.right.power(n))

    def tocsr(self) -> csr_array:
        return self.left @ self.right


Sparse: TypeAlias = csr_array | Product


def side_by_side(blocks: list[Sparse]) -> Sparse:
    if not any(isinstance(block, Product) for block in blocks):
        return hstack(blocks, format="csr")
    products = [
        x if isinstance(x, Product) else Product(x, eye_array(x.shape[1], dtype=x.dtype))
        for x in blocks
    ]
    left = hstack([x.left for x in products], format="csr")
    return Product(left, block_diag([x.right for x in products], format="csr"))
