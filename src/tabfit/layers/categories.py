"""The front of every network, where category codes become columns."""

import numpy as np

from tabfit.arrays import take
from tabfit.features.pipeline import Features
from tabfit.layers import Module, zeros


class CategoricalEncoder(Module):
    """[numbers | codes] → [numbers | one-hot | target encodings].

    One-hot columns are centred, so an unknown level is all zeros and stands for the average of
    the known ones.
    """

    persistent = ("target_encoding",)

    def __init__(self, features: Features, members: int) -> None:
        self.numeric = len(features.inputs)
        columns = list(enumerate(features.vocabularies, start=self.numeric))
        one_hot = [(at, code, v) for at, v in columns for code in range(len(v.shares))]
        encoded = [(at, v) for at, v in columns if v.is_target_encoded]
        self.names = [
            *(column.name for column in features.inputs),
            *(f"{v.column} = {v.labels[code]}" for _, code, v in one_hot),
            *(f"{v.column}: mean target" for _, v in encoded),
        ]
        self.width, self.has_target_encoding = len(self.names), bool(encoded)
        self.code_column = np.array([at for at, _, _ in one_hot], dtype=np.int64)
        self.level = np.array([code for _, code, _ in one_hot], dtype=np.float32)
        self.share = share = np.array([v.shares[code] for _, code, v in one_hot], dtype=np.float32)
        self.gain = (share * (1 - share)) ** (-0.5 if features.standardise_one_hot else 0)
        self.encoded_columns = np.array([at for at, _ in encoded], dtype=np.int64)
        # Each target-encoded category has a slot for unknown levels before those of its codes.
        slots = np.cumsum([0, *(len(v.keys) + 1 for _, v in encoded)])
        self.offsets = slots[:-1] + 1
        self.target_encoding = zeros(members, int(slots[-1]))

    @property
    def sources(self) -> np.ndarray:
        """For each of its outputs, the column of the matrix that it comes from."""
        return np.concatenate([np.arange(self.numeric), self.code_column, self.encoded_columns])

    def forward(self, x: np.ndarray) -> np.ndarray:
        """All but the target encodings: [rows, columns] → [rows, width less those]."""
        if self.numeric == x.shape[1]:
            return x
        # Column by column in memory, where picking columns is a plain copy.
        codes = np.take(x.T, self.code_column, 0)
        known = np.minimum(codes + 1, 1) * self.gain[:, None]
        one_hot = ((codes == self.level[:, None]).astype(np.float32) - self.share[:, None]) * known
        return np.concatenate([x.T[: self.numeric], one_hot]).T

    def slots(self, x: np.ndarray) -> np.ndarray:
        """Each row's places in `target_encoding`: [rows, columns] → [rows, encoded categories]."""
        return np.take(x, self.encoded_columns, 1).astype(np.int64) + self.offsets

    def with_target_encodings(self, inputs: np.ndarray, x: np.ndarray) -> np.ndarray:
        """[rows, width less the target encodings] → [1 or members, rows, width]."""
        if not self.has_target_encoding:
            return inputs[None]
        # Members share one table, except in models of format 1.
        tables = self.target_encoding
        tables = tables[:1] if (tables == tables[0]).all() else tables
        slots = self.slots(x).T
        joined = [np.concatenate([inputs.T, take(table, slots)])[None] for table in tables]
        return np.concatenate(joined).mT
