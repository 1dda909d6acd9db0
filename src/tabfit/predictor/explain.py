"""Each column's contribution to a prediction: Shapley values, sampled by antithetic orders.

Columns are switched from typical to actual one by one, and each is credited with the change.
Whatever the order, the changes add up to the whole. An order and its reverse together share out
every interaction of two columns exactly (Mitchell et al., 2022).
"""

import math
from collections.abc import Iterator

import numpy as np

from tabfit.arrays import in_pieces
from tabfit.networks import BatchedEnsemble
from tabfit.predictor.blend import Blend
from tabfit.predictor.predictor import Predictor

# So many orders are drawn, each of which is also taken in reverse.
PAIRS = 4
PIECE_ROWS, PIECE_FLOATS = 1024, 2_000_000


def explain(predictor: Predictor, x: np.ndarray) -> tuple[float, dict[str, np.ndarray]]:
    """The typical row's prediction, and the contributions that lead from it to each row's."""
    features = predictor.features
    names, typical = features.origin_names, features.typical_row()[None]
    base, contributions = predictor.outputs(typical)[0, 0], np.zeros((len(names), len(x)))
    is_new = features.are_new_subjects(x) & bool(predictor.new_subjects)
    for blend, rows in ((predictor.blend, ~is_new), (predictor.new_subjects, is_new)):
        if blend and rows.any():
            explainer = Explainer(blend, typical)
            size = int(np.clip(PIECE_FLOATS // x.shape[1], 64, PIECE_ROWS))
            (found,) = in_pieces(explainer.contributions, [x[rows]], size)
            # The model for new subjects has another base. The subject's column gets the difference.
            found[features.origin_codes[features.new_subject_column]] += explainer.base - base
            contributions[:, rows] = found
    return float(base), dict(zip(names, contributions, strict=True))


class Explainer:
    """Each network is explained on its own scale, and then the blend of those explanations."""

    def __init__(self, blend: Blend, typical: np.ndarray) -> None:
        self._blend, self._typical = blend, typical
        self._origins = blend.features.origin_codes
        self._count = int(self._origins.max()) + 1
        self.base = blend.outputs(typical, None, {})[0, 0]
        start = blend.network_inputs(blend.masked(typical))
        self._starts = {name: blend.networks[name].predict(start) for name in blend.spec.parts}
        self._walks = {name: list(self._walks_of(name, start)) for name in blend.spec.parts}

    def contributions(self, x: np.ndarray) -> tuple[np.ndarray]:
        """[origins, rows], in the target's units."""
        blend, masked = self._blend, self._blend.masked(x)
        inputs = blend.network_inputs(masked)
        shares = {
            name: np.mean([walk.contributions(inputs) for walk in walks], axis=0)
            for name, walks in self._walks.items()
        }
        extrapolation, beyond = blend.spec.extrapolation, np.zeros((self._count, len(x)))
        if extrapolation and extrapolation.holds_inputs:
            at_edge = blend.mixed({n: self._starts[n] + s.sum(axis=0) for n, s in shares.items()})
            for column, change, _ in extrapolation.continued(extrapolation.excess(masked), at_edge):
                beyond[self._origins[column]] += change

        # The link and the bounds are not additive, so the columns are switched through them too.
        whole, total = blend.outputs(x, None, {}), np.zeros((self._count, len(x)))
        for order in (orders := _orders(self._count, PAIRS, seed=0)):
            sums = {n: self._starts[n] + s[order[:-1]].cumsum(axis=0) for n, s in shares.items()}
            path = blend.spec.objective.predict(blend.mixed(sums) + beyond[order[:-1]].cumsum(0))
            if (at := blend.features.exposure_column) is not None:
                is_switched = np.maximum.accumulate(order[:-1] == self._origins[at])
                path *= np.where(is_switched[:, None], x[:, at], self._typical[:, at])
            total[order] += np.diff(path, axis=0, prepend=self.base, append=whole)
        return (total / len(orders),)

    def _walks_of(self, name: str, start: np.ndarray) -> Iterator["Walk"]:
        """Each member takes other orders, so an ensemble averages over many at the cost of two."""
        network = self._blend.networks[name]
        if not network.first_layer(start):
            yield Walk(network, start, self._origins, _orders(self._count, PAIRS, seed=0))
            return
        for seed, member in enumerate(network.single_members):
            pairs = 1 if network.is_additive else math.ceil(PAIRS / network.members)
            yield FirstLayerWalk(member, start, self._origins, _orders(self._count, pairs, seed))


class Walk:
    """From the typical row to each row through any network, which predicts every step afresh."""

    def __init__(
        self,
        network: BatchedEnsemble,
        start: np.ndarray,
        origins: np.ndarray,
        orders: list[np.ndarray],
    ) -> None:
        self.network, self.start, self.origins, self.orders = network, start, origins, orders
        self._first = network.predict(start)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """[origins, rows], on the scale of the raw output."""
        total = np.zeros((len(self.orders[0]), len(x)))
        for order, path in zip(self.orders, self.paths(x), strict=True):
            total[order] += np.diff(path, axis=0, prepend=self._first.item())
        return total / len(self.orders)

    def paths(self, x: np.ndarray) -> Iterator[list[np.ndarray]]:
        """For each order, the outputs after each switch."""
        for order in self.orders:
            turns = np.argsort(order)[self.origins]
            steps = (np.where(turns <= turn, x, self.start) for turn in range(len(order)))
            yield list(map(self.network.predict, steps))


class FirstLayerWalk(Walk):
    """Through one member, at a cost for each step that does not grow with the columns.

    Switching a column adds its terms to the first layer's sums; only the later layers run again.
    """

    def paths(self, x: np.ndarray) -> Iterator[list[np.ndarray]]:
        layer = self.network.first_layer(np.concatenate([self.start, x]))
        assert layer is not None
        grouped = np.argsort(origins := self.origins[layer.sources], kind="stable")
        inputs, weight = layer.inputs[grouped], layer.weight[grouped].T
        first, changes = weight @ inputs[:, :1] + layer.bias, inputs[:, 1:] - inputs[:, :1]
        ends = np.searchsorted(origins[grouped], np.arange(len(self.orders[0]) + 1)).tolist()
        for order in self.orders:
            sums, path = first.repeat(len(x), axis=1), []
            for origin in order.tolist():
                terms = slice(ends[origin], ends[origin + 1])
                sums += np.dot(weight[:, terms], changes[terms])
                path.append(self.network.from_first_layer(sums))
            yield path


def _orders(count: int, pairs: int, seed: int) -> list[np.ndarray]:
    random = np.random.default_rng(seed)
    orders = [random.permutation(count) for _ in range(pairs)]
    return orders + [order[::-1] for order in orders]
