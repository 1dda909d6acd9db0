"""Batched ensembles: every weight has a leading member axis, and a layer is one batched product.

Each other file in this package is one architecture, with the forward pass that both training and
predicting use. It runs on torch's tensors or NumPy's arrays, and imports no torch.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from tabfit.arrays import in_pieces
from tabfit.errors import counted
from tabfit.features.pipeline import Features
from tabfit.layers import Module, zeros
from tabfit.layers.categories import CategoricalEncoder
from tabfit.layers.functional import Array, cast
from tabfit.objectives import Objective
from tabfit.records import Kind
from tabfit.tracing.runtime import Compiled

Weights = dict[str, Array]
# The inputs, [members, rows, width], and whatever else a network derives from rows alone.
Encoded = tuple[Array, ...]

# Rows go through a network in pieces of about this many floats, which stay in the cache.
PIECE_FLOATS = 600_000
# With fewer, a wide network spends its time on fetching weights.
FEWEST_PIECE_ROWS = 128


class Architecture(Kind):
    """All that a saved model says about a network, besides its weights."""

    predictor: ClassVar[str] = "tabfit.predictor.predictor.Predictor"
    """The class that a saved model of this kind is loaded as."""

    members: int

    def build(self, features: Features) -> "BatchedEnsemble":
        raise NotImplementedError


class ParamGroup(NamedTuple):
    """How one parameter is optimised."""

    lr_factor: float = 1.0
    decays: bool = False
    is_matrix: bool = False
    """A hidden layer's weight, which Muon orthogonalises."""
    is_hyperparameter: bool = False
    """Learnt on validation rows, and not by the optimizer."""


class FirstLayer(NamedTuple):
    """Of one member, for some rows: its sums are `weight.T @ inputs + bias`."""

    inputs: np.ndarray
    """[inputs, rows]."""
    weight: np.ndarray
    bias: np.ndarray
    """[units, 1]."""
    sources: np.ndarray
    """For each input, the one column of the matrix that it depends on."""


class BatchedEnsemble(Module):
    """Independent networks of one shape, computed as one.

    The forward pass has three parts, so that each runs no more often than it must: `encode` needs
    only rows, `effective_weights` only weights, and `forward` joins the two. The last two also
    take tensors. A stored array has one row a member, unless its name has `shared` in it.
    """

    persistent: ClassVar[tuple[str, ...]] = ("weights",)
    is_additive: ClassVar[bool] = False
    """Whether its output is a sum of one term for each column."""

    def __init__(self, architecture: Architecture, features: Features) -> None:
        self.architecture, self.features = architecture, features
        self.members = architecture.members
        self.encoder = CategoricalEncoder(features, self.members)
        self.weights: dict[str, np.ndarray] = {}
        self.param_groups: dict[str, ParamGroup] = {}

    def add_parameter(self, name: str, shape: Sequence[int], group: ParamGroup) -> None:
        self.weights[name], self.param_groups[name] = zeros(self.members, *shape), group

    @property
    def constants(self) -> dict[str, np.ndarray]:
        """What `effective_weights` finds among the weights, though it is not learnt."""
        return {}

    @property
    def parameter_count(self) -> int:
        """Of all members."""
        return sum(weight.size for weight in self.weights.values())

    def encode(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        """[rows, columns] → arrays of [rows, ...]."""
        return (self.encoder.forward(x),)

    def effective_weights(self, weights: Weights, dtype: Any = None) -> Weights:
        """The parameters as `forward` uses them, with matrix products in a torch `dtype`."""
        return {name: cast(weight, dtype) for name, weight in weights.items()} if dtype else weights

    def forward(self, weights: Weights, encoded: Encoded, masks: Array | None = None) -> Array:
        """→ [members, rows]. `masks` is for dropout."""
        raise NotImplementedError

    def predict(self, x: np.ndarray) -> np.ndarray:
        """The mean raw output of a trained ensemble: [rows, columns] → [rows]."""
        members = self.predict_members(x)
        return reduce(np.add, members) / len(members)  # `mean` sums a lone row in another order.

    def predict_members(self, x: np.ndarray) -> np.ndarray:
        """`member_outputs`, a piece at a time."""
        size = max(FEWEST_PIECE_ROWS, PIECE_FLOATS // (self.members * self.row_cost))
        return in_pieces(lambda piece: (self._compiled(piece),), [x], size)[0]

    @cached_property
    def _compiled(self) -> Callable[[np.ndarray], np.ndarray]:
        return Compiled(self.member_outputs, len(self.features.origins))

    def member_outputs(self, x: np.ndarray) -> np.ndarray:
        """[rows, columns] → [members, rows]."""
        return self.forward(self.final_weights, self.encode_for_members(x))

    def encode_for_members(self, x: np.ndarray) -> Encoded:
        """As `forward` takes it. A member axis of 1 stands for all."""
        inputs, *rest = self.encode(x)
        return self.encoder.with_target_encodings(inputs, x), *(part[None] for part in rest)

    def first_layer(self, x: np.ndarray) -> FirstLayer | None:
        """That of the first member, if known. It makes explaining linear in the columns."""
        return None

    def from_first_layer(self, sums: np.ndarray) -> np.ndarray:
        """The output of a single member: [units, rows] → [rows]."""
        raise NotImplementedError

    @cached_property
    def single_members(self) -> list[Self]:
        """Each member as an ensemble of one."""
        return [self.select([at], table) for at, table in enumerate(self.encoder.target_encoding)]

    @cached_property
    def final_weights(self) -> Weights:
        return self.effective_weights(self.weights | self.constants)

    def select(self, members: Sequence[int], target_encoding: np.ndarray) -> Self:
        """A new ensemble of these members, all with one target encoding.

        Members' encodings leave out different folds, so their differences would give targets away.
        """
        network = type(self)(self.architecture.replace(members=len(members)), self.features)
        state = {k: v if "shared" in k else v[members] for k, v in self.state_dict().items()}
        network.load_state_dict(state | {"encoder.target_encoding": target_encoding})
        return network

    @property
    def row_cost(self) -> int:
        """Roughly how many floats one row takes up in one member."""
        return self.encoder.width

    def coefficients(
        self, objective: Objective, member: int = 0
    ) -> tuple[dict[str, float], float] | None:
        """Slopes and intercept in the data's units, if the network is linear."""
        return None

    def summary(self) -> str:
        members, width = counted(self.members, "member"), counted(self.encoder.width, "feature")
        lines = [f"{type(self).__name__}: {members}, {width}"]
        for name, weight in self.weights.items():
            shape = " × ".join(map(str, weight.shape[1:]))
            lines.append(f"  {name:<16}{shape:>14}{weight[0].size:>10,}")
        total = self.parameter_count // self.members
        return "\n".join([*lines, f"  {'per member':<30}{total:>10,}"])
