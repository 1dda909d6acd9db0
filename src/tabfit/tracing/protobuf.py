"""ONNX's messages as bytes. The numbers are those of the fields in onnx.proto.

The `onnx` package would do this, but takes longer to import than 300,000 rows take to predict.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

TENSOR_TYPES = {
    np.dtype(name): code
    for code, name in {
        **{1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64"},
        **{8: "object", 9: "bool", 11: "float64", 12: "uint32", 13: "uint64"},
    }.items()
}
# The field that holds an attribute's value, and its AttributeType.
ATTRIBUTES, LIST_ATTRIBUTES = {int: (3, 2), str: (4, 3)}, {int: (8, 7), str: (9, 8)}


def tensor(name: str, value: np.ndarray) -> bytes:
    content = {6: list(value.flat)} if value.dtype == object else {9: value.tobytes()}
    return _message({1: value.shape, 2: TENSOR_TYPES[value.dtype], 8: name, **content})


def value_info(name: str, dtype: np.dtype, shape: Sequence[int | str], about: str = "") -> bytes:
    sizes = [{2 if isinstance(size, str) else 1: size} for size in shape]
    return _message({1: name, 2: {1: {1: TENSOR_TYPES[dtype], 2: {1: sizes}}}, 3: about})


def node(
    operator: str,
    domain: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    attributes: Mapping[str, Any],
) -> bytes:
    """An attribute is an integer or a string, or a list of either."""
    described = []
    for name, value in attributes.items():
        is_list = isinstance(value, list | tuple)
        is_text = isinstance(value[0] if is_list else value, str)
        field, kind = (LIST_ATTRIBUTES if is_list else ATTRIBUTES)[str if is_text else int]
        described.append({1: name, field: value, 20: kind})
    return _message({1: inputs, 2: outputs, 4: operator, 5: described, 7: domain})


def model(
    ir_version: int,
    opsets: Mapping[str, int],
    nodes: Sequence[bytes],
    constants: Sequence[bytes],
    inputs: Sequence[bytes],
    outputs: Sequence[bytes],
    functions: Sequence[bytes],
) -> bytes:
    graph = {1: nodes, 2: "tabfit", 5: constants, 11: inputs, 12: outputs}
    imports = [{1: domain, 2: version} for domain, version in opsets.items()]
    return _message({1: ir_version, 7: graph, 8: imports, 25: functions})


def _message(fields: Mapping[int, Any]) -> bytes:
    """Values are integers, strings, bytes or messages; a list repeats its field."""
    parts = []
    for number, values in fields.items():
        for value in values if isinstance(values, list | tuple) else [values]:
            if isinstance(value, int | np.integer):
                parts += [_varint(number << 3), _varint(int(value) % 2**64)]
                continue
            content = _message(value) if isinstance(value, dict) else value
            content = content.encode() if isinstance(content, str) else content
            parts += [_varint(number << 3 | 2), _varint(len(content)), content]
    return b"".join(parts)


def _varint(number: int) -> bytes:
    """Seven bits a byte, the lowest first; the eighth says that more follow."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
