"""The mean target of each level of a large category, never computed from the row it describes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tabfit.features.dataset import Dataset
from tabfit.networks.expansion import Expansion
from tabfit.training.plan import Member

# A level's mean is pulled to the overall mean as if by this many further rows.
PRIOR_ROWS = 5.0


def level_means(
    data: Dataset, y: np.ndarray, front: Expansion, members: Sequence[Member]
) -> Tensor:
    """[members, folds + 1, slots]: from a member's rows outside each fold, and last from all."""
    folds, size, rows = data.metadata.split.folds, front.means.shape[1], data.train_rows
    sums, counts = np.zeros((2, folds + 1, size))
    fold = data.fold[rows].astype(np.int64)
    fold_sums = np.bincount(fold, y[rows], folds + 1)
    fold_rows = np.bincount(fold, minlength=folds + 1)
    for column, offset in zip(front.large.tolist(), front.offset.tolist(), strict=True):
        codes = data.take(rows, column).astype(np.int64)
        known = codes >= 0
        cell = (fold * size + codes + offset)[known]
        sums += np.bincount(cell, y[rows][known], sums.size).reshape(sums.shape)
        counts += np.bincount(cell, minlength=sums.size).reshape(sums.shape)

    tables = []
    for member in members:
        uses = np.zeros((folds + 1, folds + 1))
        uses[:, member.trains_on] = 1
        np.fill_diagonal(uses, 0)
        overall = (uses @ fold_sums / np.maximum(uses @ fold_rows, 1))[:, None]
        tables.append((uses @ sums - overall * (uses @ counts)) / (uses @ counts + PRIOR_ROWS))
    return torch.tensor(np.array(tables), dtype=torch.float32)
