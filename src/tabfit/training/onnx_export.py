"""Turning a user's trained networks into a graph that needs none of their code."""

import io
import logging
import warnings
from contextlib import redirect_stderr, redirect_stdout

import numpy as np
import torch
from torch import Tensor, nn

from tabfit.errors import TabfitError
from tabfit.tracing.runtime import Session
from tabfit.user_code import user_code


def export_networks(networks: list[nn.Module], probe: Tensor, name: str) -> bytes:
    """One ONNX graph of all networks, checked against them on another number of rows."""
    ensemble, rows = Stacked(networks).eval(), {0: torch.export.Dim("rows")}
    with (
        user_code(f"{name} cannot be exported to ONNX"),
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
        torch.no_grad(),
    ):
        silenced = logging.root.manager.disable
        logging.disable(logging.ERROR)
        try:
            program = torch.onnx.export(ensemble, (probe,), dynamic_shapes=(rows,))
        finally:
            logging.disable(silenced)
        assert program is not None
        proto = program.model_proto
        for node in (proto.graph, *proto.graph.node):  # They quote the user's source and paths.
            del node.metadata_props[:]
        graph = proto.SerializeToString()
        session = Session(lambda: graph)
        found = np.hstack([session(part) for part in np.split(probe.numpy(), [1, 5])])
        agrees = np.allclose(found, ensemble(probe).numpy(), rtol=1e-3, atol=1e-3, equal_nan=True)
    if not agrees:
        raise TabfitError(
            f"{name} gives a row another output in another batch, or when run again. In "
            "eval mode, `forward` must depend on each row alone."
        )
    return graph


class Stacked(nn.Module):
    """[rows, features] → [networks, rows]."""

    def __init__(self, networks: list[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([network(x).reshape(-1).float() for network in self.networks])
