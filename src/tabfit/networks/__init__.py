"""Batched ensembles: every weight has a leading member axis, and a layer is one `baddbmm`.

Each other file in this package is one architecture, with the forward pass that both training and
predicting use.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from tabfit.errors import counted
from tabfit.features.pipeline import Features
from tabfit.objectives import Objective
from tabfit.records import Kind

Weights = dict[str, Tensor]
# The inputs, [members, rows, width], and whatever else a network derives from rows alone.
Encoded = tuple[Tensor, ...]

# Rows go through a network in pieces of about this many floats, which stay in the cache.
PIECE_FLOATS = 1_600_000
# With fewer, a wide network spends its time on fetching weights.
FEWEST_PIECE_ROWS = 128


class Architecture(Kind):
    """All that a saved model says about a network, besides its weights."""

    requirements: ClassVar[tuple[str, ...]] = ()
    """Packages that predicting needs for this kind only."""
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


class CategoricalEncoder(nn.Module):
    """The front of every network: [numbers | codes] → [numbers | one-hot | target encodings].

    One-hot columns are centred, so an unknown level is all zeros and stands for the average of
    the known ones.
    """

    code_column: Tensor
    level: Tensor
    share: Tensor
    gain: Tensor
    encoded_columns: Tensor
    offsets: Tensor
    target_encoding: Tensor

    def __init__(self, features: Features, members: int) -> None:
        super().__init__()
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

        share = torch.tensor([v.shares[code] for _, code, v in one_hot])
        # Each target-encoded category has a slot for unknown levels before those of its codes.
        slots = np.cumsum([0, *(len(v.keys) + 1 for _, v in encoded)])
        constants = {
            "code_column": torch.tensor([at for at, _, _ in one_hot], dtype=torch.long),
            "level": torch.tensor([float(code) for _, code, _ in one_hot]),
            "share": share,
            "gain": (share * (1 - share)).rsqrt() if features.standardise_one_hot else share**0,
            "encoded_columns": torch.tensor([at for at, _ in encoded], dtype=torch.long),
            "offsets": torch.from_numpy(slots[:-1] + 1),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)
        self.register_buffer("target_encoding", torch.zeros(members, int(slots[-1])))

    def forward(self, x: Tensor) -> Tensor:
        """All but the target encodings: [rows, columns] → [rows, width less those]."""
        if self.numeric == x.shape[1]:
            return x
        # Column by column in memory, where picking columns is a plain copy.
        columns = x.T.contiguous()
        codes = columns.index_select(0, self.code_column)
        known = (codes + 1).clamp_(max=1).mul_(self.gain[:, None])
        one_hot = codes.eq_(self.level[:, None]).sub_(self.share[:, None]).mul_(known)
        return torch.cat([columns[: self.numeric], one_hot]).T

    def slots(self, x: Tensor) -> Tensor:
        """Each row's places in `target_encoding`: [rows, columns] → [rows, encoded categories]."""
        return x.index_select(1, self.encoded_columns).long() + self.offsets


class BatchedEnsemble(nn.Module):
    """Independent networks of one shape, computed as one.

    The forward pass has three parts, so that each runs no more often than it must: `encode` needs
    only rows, `effective_weights` only weights, and `forward` joins the two. A stored tensor has
    one row a member, unless its name has `shared` in it.
    """

    def __init__(self, architecture: Architecture, features: Features) -> None:
        super().__init__()
        self.architecture, self.features = architecture, features
        self.members = architecture.members
        self.encoder = CategoricalEncoder(features, self.members)
        self.weights = nn.ParameterDict()
        self.param_groups: dict[str, ParamGroup] = {}

    def add_parameter(self, name: str, shape: Sequence[int], group: ParamGroup) -> None:
        self.weights[name] = nn.Parameter(torch.zeros(self.members, *shape))
        self.param_groups[name] = group

    def encode(self, x: Tensor) -> Encoded:
        """[rows, columns] → tensors of [rows, ...]."""
        return (self.encoder(x),)

    def effective_weights(self, weights: Weights, dtype: torch.dtype = torch.float32) -> Weights:
        """The parameters as `forward` uses them, with matrix products in `dtype`."""
        return weights

    def forward(self, weights: Weights, encoded: Encoded, masks: Tensor | None = None) -> Tensor:
        """→ [members, rows]. `masks` is for dropout."""
        raise NotImplementedError

    def predict(self, x: np.ndarray) -> np.ndarray:
        """The mean raw output of a trained ensemble: [rows, columns] → [rows]."""
        return self.predict_members(x).mean(axis=0)

    @torch.inference_mode()
    def predict_members(self, x: np.ndarray) -> np.ndarray:
        """[rows, columns] → [members, rows]."""
        size = max(FEWEST_PIECE_ROWS, PIECE_FLOATS // (self.members * self.row_cost))
        outputs = np.empty((self.members, len(x)), dtype=np.float32)
        for start in range(0, len(x), size):
            piece = torch.from_numpy(x[start : start + size].copy())
            inputs, *rest = (part.expand(self.members, -1, -1) for part in self.encode(piece))
            if self.encoder.has_target_encoding:
                encodings = self.encoder.target_encoding[:, self.encoder.slots(piece).T]
                inputs = torch.cat([inputs.mT, encodings], dim=1).mT
            outputs[:, start : start + size] = self(self._final_weights, (inputs, *rest)).numpy()
        return outputs

    @cached_property
    def _final_weights(self) -> Weights:
        return self.effective_weights({k: v.detach() for k, v in self.named_weights().items()})

    def named_weights(self) -> Weights:
        return dict(self.weights.named_parameters())

    def select(self, members: Sequence[int], target_encoding: Tensor) -> Self:
        """These members as an ensemble apart, all with one target encoding.

        With each member's own, the differences between them would give single rows' targets away.
        """
        network = type(self)(self.architecture.replace(members=len(members)), self.features)
        state = {k: v if "shared" in k else v[members] for k, v in self.state_dict().items()}
        state["encoder.target_encoding"] = target_encoding.expand(len(members), -1)
        network.load_state_dict(state)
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
        for name, weight in self.named_weights().items():
            shape = " × ".join(map(str, weight.shape[1:]))
            lines.append(f"  {name:<16}{shape:>14}{weight[0].numel():>10,}")
        total = sum(weight[0].numel() for weight in self.parameters())
        return "\n".join([*lines, f"  {'per member':<30}{total:>10,}"])
