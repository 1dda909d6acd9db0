"""An ONNX graph under construction."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper, version_converter

# ONNX 1.15, which is the first that splits and joins strings.
OPSETS, IR_VERSION = {"": 20, "ai.onnx.ml": 2}, 9
ML_OPERATORS = {"LabelEncoder"}


class Graph:
    """Values are known by their names. Equal constants and equal nodes are stored once."""

    def __init__(self) -> None:
        self.inputs: list[onnx.ValueInfoProto] = []
        self.rows = ""
        """The value that holds the number of rows, as [1]."""
        self.refusals: list[Any] = []
        """Masks of the rows for which tabfit would raise an error."""
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._functions: dict[tuple[str, str], onnx.FunctionProto] = {}
        self._opsets = dict(OPSETS)
        self._names: dict[object, str] = {}

    def input(self, name: str, dtype: np.dtype, description: str) -> str:
        self.inputs.append(_value_info(name, dtype, description))
        return name

    def constant(self, value: np.ndarray) -> str:
        content = tuple(value.flat) if value.dtype == object else value.tobytes()
        name, is_new = self._name((value.dtype, value.shape, content))
        if is_new:
            self._constants.append(numpy_helper.from_array(value, name))
        return name

    def node(self, operator: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:
        """Returns its first output."""
        name, is_new = self._name((operator, inputs, repr(attributes)))
        if is_new:
            names = [name, *(f"{name}_{at}" for at in range(1, outputs))]
            domain = "ai.onnx.ml" if operator in ML_OPERATORS else None
            self._nodes.append(
                helper.make_node(operator, inputs, names, domain=domain, **attributes)
            )
        return name

    def inline(self, model: onnx.ModelProto, argument: str) -> str:
        """Another graph of one input and one output."""
        if any(o.domain == "" and o.version != OPSETS[""] for o in model.opset_import):
            model = version_converter.convert_version(model, OPSETS[""])
        self._opsets = {o.domain: o.version for o in model.opset_import} | self._opsets
        self._functions |= {(f.domain, f.name): f for f in model.functions}
        graph = compose.add_prefix_graph(model.graph, f"{self._name(object())[0]}/")
        self._nodes += [
            helper.make_node("Identity", [argument], [graph.input[0].name]),
            *graph.node,
        ]
        self._constants += graph.initializer
        return graph.output[0].name

    def model(self, outputs: Mapping[str, str], name: str) -> onnx.ModelProto:
        """With these values as its outputs of doubles, and only what they need."""
        needed, nodes = set(outputs), []
        ends = [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        for node in reversed([*self._nodes, *ends]):
            if not needed.isdisjoint(node.output):
                needed.update(_reads(node))
                nodes.append(node)
        graph = helper.make_graph(
            nodes[::-1],
            name,
            self.inputs,
            [_value_info(name, np.dtype(np.float64), "") for name in outputs],
            [constant for constant in self._constants if constant.name in needed],
        )
        domains = {"", *(node.domain for node in nodes), *(key[0] for key in self._functions)}
        opsets = [helper.make_opsetid(*o) for o in self._opsets.items() if o[0] in domains]
        functions = list(self._functions.values())
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, functions=functions
        )

    def _name(self, key: object) -> tuple[str, bool]:
        # No column's name starts with a space, so none can clash.
        is_new = key not in self._names
        return self._names.setdefault(key, f" {len(self._names)}"), is_new


def tensor_type(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def _value_info(name: str, dtype: np.dtype, description: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, tensor_type(dtype), ["rows"], description)


def _reads(node: onnx.NodeProto) -> Sequence[str]:
    """With what the branches of an `If` or the body of a `Loop` take from outside."""
    inner = (inner for attribute in node.attribute for inner in attribute.g.node)
    return [*node.input, *(name for inner_node in inner for name in _reads(inner_node))]
