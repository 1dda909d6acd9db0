"""How the training rows were distributed, kept with a model to notice drift."""

import numpy as np

from tabfit.records import Record

BINS = 10


class Profile(Record):
    low: float
    high: float
    edges: list[float]
    shares: list[float]
    """Of the rows in each bin; the last bin is for missing values."""

    @classmethod
    def fit(cls, values: np.ndarray) -> "Profile":
        known = values[~np.isnan(values)]
        edges = np.unique(np.quantile(known, np.linspace(0, 1, BINS + 1)[1:-1]))
        profile = cls(low=known.min(), high=known.max(), edges=edges.tolist(), shares=[])
        profile.shares = (profile.counts(values) / len(values)).tolist()
        return profile

    def counts(self, values: np.ndarray) -> np.ndarray:
        bins = np.where(np.isnan(values), len(self.edges) + 1, np.searchsorted(self.edges, values))
        return np.bincount(bins, minlength=len(self.edges) + 2)
