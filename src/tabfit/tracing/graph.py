"""An ONNX graph under construction."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tabfit.tracing import protobuf

# ONNX 1.15, which is the first that splits and joins strings.
OPSETS, IR_VERSION = {"": 20, "ai.onnx.ml": 2}, 9
ML_OPERATORS = {"LabelEncoder"}
# Stands for the number of rows in shapes. It is a prime, and larger than any axis of a model.
ROWS = 1_000_003


class Node(NamedTuple):
    domain: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    message: bytes


class Graph:
    """Values are known by their names. Equal constants and equal nodes are stored once."""

    def __init__(self) -> None:
        self.rows = ""
        """The value that holds the number of rows, as [1]."""
        self.refusals: list[Any] = []
        """Masks of the rows for which tabfit would raise an error."""
        self._inputs: list[bytes] = []
        self._nodes: list[Node] = []
        self._constants: dict[str, bytes] = {}
        self._functions: dict[tuple[str, str], bytes] = {}
        self._opsets = dict(OPSETS)
        self._names: dict[object, str] = {}

    def input(
        self, name: str, dtype: np.dtype, description: str = "", shape: Sequence[int] = (ROWS,)
    ) -> str:
        self._inputs.append(protobuf.value_info(name, dtype, _named(shape), description))
        return name

    def constant(self, value: np.ndarray) -> str:
        name, is_new = self._name(protobuf.tensor("", value))
        if is_new:
            self._constants[name] = protobuf.tensor(name, value)
        return name

    def node(self, operator: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:
        """Returns its first output."""
        name, is_new = self._name((operator, inputs, repr(attributes)))
        if is_new:
            names = [name, *(f"{name}_{at}" for at in range(1, outputs))]
            self._nodes.append(_node(operator, inputs, names, attributes))
        return name

    def inline(self, other: bytes, argument: str) -> str:
        """Another graph of one input and one output."""
        import onnx.version_converter

        model = onnx.load_from_string(other)
        if any(o.domain == "" and o.version != OPSETS[""] for o in model.opset_import):
            model = onnx.version_converter.convert_version(model, OPSETS[""])
        self._opsets = {o.domain: o.version for o in model.opset_import} | self._opsets
        self._functions |= {(f.domain, f.name): f.SerializeToString() for f in model.functions}
        graph = onnx.compose.add_prefix_graph(model.graph, f"{self._name(object())[0]}/")
        self._nodes.append(_node("Identity", [argument], [graph.input[0].name], {}))
        self._nodes += [
            Node(n.domain, _reads(n), n.output, n.SerializeToString()) for n in graph.node
        ]
        self._constants |= {tensor.name: tensor.SerializeToString() for tensor in graph.initializer}
        return graph.output[0].name

    def model(self, outputs: Mapping[str, Any]) -> bytes:
        """With these traced arrays as its outputs, and only what they need."""
        needed, nodes = set(outputs), []
        ends = [_node("Identity", [value.name], [name], {}) for name, value in outputs.items()]
        for node in reversed([*self._nodes, *ends]):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                nodes.append(node)
        domains = {"", *(node.domain for node in nodes), *(key[0] for key in self._functions)}
        return protobuf.model(
            IR_VERSION,
            {domain: version for domain, version in self._opsets.items() if domain in domains},
            [node.message for node in reversed(nodes)],
            [constant for name, constant in self._constants.items() if name in needed],
            self._inputs,
            [protobuf.value_info(name, v.dtype, _named(v.shape)) for name, v in outputs.items()],
            list(self._functions.values()),
        )

    def _name(self, key: object) -> tuple[str, bool]:
        # The names start with a space, so none can clash with that of an input column.
        is_new = key not in self._names
        return self._names.setdefault(key, f" {len(self._names)}"), is_new


def _node(
    operator: str, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, Any]
) -> Node:
    domain = "ai.onnx.ml" if operator in ML_OPERATORS else ""
    return Node(
        domain, inputs, outputs, protobuf.node(operator, domain, inputs, outputs, attributes)
    )


def _named(shape: Sequence[int]) -> list[int | str]:
    return ["rows" if size == ROWS else size for size in shape]


def _reads(node: Any) -> Sequence[str]:
    """With what the branches of an `If` or the body of a `Loop` take from outside."""
    inner = (inner for attribute in node.attribute for inner in attribute.g.node)
    return [*node.input, *(name for inner_node in inner for name in _reads(inner_node))]
