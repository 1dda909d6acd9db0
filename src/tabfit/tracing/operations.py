"""NumPy's functions in ONNX's operators. Importing this fills `traced.OPERATIONS`.

A ufunc's operands arrive traced, and in the types that NumPy would compute in.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tabfit.arrays import find, take
from tabfit.tracing.traced import OPERATIONS, Traced, UntraceableError, has_rows

ARITHMETIC: dict[np.ufunc, str] = {
    **{np.subtract: "Sub", np.divide: "Div", np.power: "Pow", np.negative: "Neg"},
    **{np.positive: "Identity", np.absolute: "Abs", np.sign: "Sign", np.reciprocal: "Reciprocal"},
    **{np.sqrt: "Sqrt", np.exp: "Exp", np.log: "Log", np.tanh: "Tanh", np.sin: "Sin"},
    **{np.floor: "Floor", np.ceil: "Ceil", np.rint: "Round", np.bitwise_xor: "BitwiseXor"},
}
# Each with its operator for numbers, and for truth values.
EITHER: dict[np.ufunc, tuple[str, str]] = {
    **{np.add: ("Add", "Or"), np.multiply: ("Mul", "And")},
    **{np.maximum: ("Max", "Or"), np.minimum: ("Min", "And"), np.invert: ("BitwiseNot", "Not")},
    **{np.bitwise_or: ("BitwiseOr", "Or"), np.bitwise_and: ("BitwiseAnd", "And")},
}
TESTS: dict[np.ufunc, str] = {
    **{np.less: "Less", np.less_equal: "LessOrEqual", np.equal: "Equal", np.isnan: "IsNaN"},
    **{np.greater: "Greater", np.greater_equal: "GreaterOrEqual", np.isinf: "IsInf"},
}


def _implements(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(operation: Callable[..., Any]) -> Callable[..., Any]:
        OPERATIONS.update(dict.fromkeys(functions, operation))
        return operation

    return register


def _elementwise(operator: str, first: Traced, *others: Traced, **options: Any) -> Traced:
    shape = np.broadcast_shapes(first.shape, *(other.shape for other in others))
    return first.apply(operator, *others, shape=shape, **options)


def _either(operators: tuple[str, str], *operands: Traced) -> Traced:
    return _elementwise(operators[operands[0].dtype == bool], *operands)


def _test(operator: str, *operands: Traced) -> Traced:
    # ONNX Runtime compares no unsigned integers; those that are compared here fit.
    signed = (x.astype(np.int64) if x.dtype.kind == "u" else x for x in operands)
    return _elementwise(operator, *signed, dtype=bool)


def _lifted(values: Sequence[Any], dtype: Any) -> list[Traced]:
    traced = next(value for value in values if isinstance(value, Traced))
    return [traced.lift(value, dtype) for value in values]


@_implements(np.result_type)
def _result_type(*values: Any) -> np.dtype:
    return np.result_type(*(x.dtype if isinstance(x, Traced) else x for x in values))


@_implements(np.where)
def _where(condition: Any, then: Any, otherwise: Any) -> Traced:
    dtype = _result_type(then, otherwise)
    any_traced = next(x for x in (condition, then, otherwise) if isinstance(x, Traced))
    # ONNX Runtime chooses among no truth values or unsigned integers.
    supported = np.int64 if dtype.kind in "bu" else dtype
    then, otherwise = any_traced.lift(then, supported), any_traced.lift(otherwise, supported)
    condition = any_traced.lift(condition, bool)
    return _elementwise("Where", condition, then, otherwise, dtype=then.dtype).astype(dtype)


@_implements(np.copyto)
def _copyto(target: Traced, source: Any, where: Any = True) -> None:
    target.name = _where(where, target.lift(source, target.dtype), target).name


@_implements(np.clip)
def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


@_implements(np.mod)
def _mod(x: Any, divisor: Any) -> Any:
    """With the sign of the divisor."""
    rest: Any = _elementwise("Mod", x, divisor, fmod=1)
    return np.where((rest != 0) & ((rest < 0) != (divisor < 0)), rest + divisor, rest)


@_implements(np.floor_divide)
def _floor_divide(x: Any, divisor: Any) -> Any:
    return np.rint((x - x % divisor) / divisor)


@_implements(np.log1p)
def _log1p(x: Any) -> Any:
    """Goldberg's form (1991), which undoes the rounding of `1 + x`."""
    return np.where(1 + x == 1, x, np.log(1 + x) * (x / (1 + x - 1)))


def _logarithm(base: int, x: Any) -> Any:
    """Exact for a power of the base, as a formula may round it down."""
    whole = np.rint(rough := np.log(x) / np.log(base))
    return np.where(base**whole == x, whole, rough)


@_implements(np.cos)
def _cos(x: Any) -> Any:
    """ONNX Runtime long had none for doubles."""
    return x.apply("Cos") if x.dtype == np.float32 else 1 - 2 * np.sin(x / 2) ** 2


@_implements(np.matmul)
def _matmul(left: Any, right: Any) -> Any:
    if left.ndim == 1:
        return (left[None] @ right)[..., 0, :]
    if right.ndim == 1:
        return (left @ right[:, None])[..., 0]
    shape = *np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1]
    if not left.size:  # As for the embeddings of a table without numbers.
        return left.lift(0, left.dtype).broadcast_to(shape)
    return left.apply("MatMul", right, shape=shape)


@_implements(np.take)
def _take(table: Traced, indices: Any, axis: int | None = None, mode: str = "raise") -> Traced:
    if axis is None:
        table, axis = table.ravel(), 0
    index: Any = table.lift(indices)
    axis = normalize_axis_index(axis, table.ndim)
    if has_rows(size := table.shape[axis]) or (index.dtype == bool and index.size):
        raise UntraceableError("some of the rows")
    index = index.astype(np.int64)
    if mode != "raise":
        index = index.clip(0, size - 1) if mode == "clip" else index % size
    shape = *table.shape[:axis], *index.shape, *table.shape[axis + 1 :]
    if table.ndim == 1 and index.ndim:  # Three times as fast in ONNX Runtime.
        return table.apply("GatherElements", index.ravel(), shape=[index.size]).reshape(shape)
    return table.apply("Gather", index, shape=shape, axis=axis)


@_implements(np.concatenate)
def _concatenate(arrays: Sequence[Any], axis: int = 0, dtype: Any = None) -> Traced:
    parts = _lifted(arrays, dtype or _result_type(*arrays))
    first, *others = [part for part in parts if part.size] or parts
    shape = list(first.shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return first.apply("Concat", *others, shape=shape, axis=axis) if others else first


@_implements(np.expand_dims)
def _expand_dims(x: Traced, axis: int) -> Traced:
    axis = normalize_axis_index(axis, x.ndim + 1)
    return x.apply("Unsqueeze", [axis], shape=(*x.shape[:axis], 1, *x.shape[axis:]))


@_implements(np.swapaxes)
def _swapaxes(x: Traced, first: int, second: int) -> Traced:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return x.transpose(order)


def _reduce(
    operator: str, x: Traced, axis: Any = None, dtype: Any = None, keepdims: bool = False
) -> Traced:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if any(has_rows(x.shape[at]) for at in axes):
        raise UntraceableError("a result that depends on other rows")
    shape = [1 if at in axes else n for at, n in enumerate(x.shape) if keepdims or at not in axes]
    x = x.astype(dtype or (np.int64 if x.dtype == bool else x.dtype))
    if prod(shape) == x.size:
        return x.reshape(shape)
    return x.apply(operator, list(axes), shape=shape, keepdims=int(keepdims))


@_implements(np.searchsorted)
def _searchsorted(ordered: Any, values: Any, side: str = "left") -> Any:
    """Bisection, for which ONNX has no operator."""
    ordered = np.asarray(ordered)
    at: Any = values.lift(np.int64(0)).broadcast_to(values.shape)
    steps = len(ordered).bit_length()
    padded = np.pad(ordered, (0, 2**steps - len(ordered)), mode="edge") if steps else ordered
    for stride in 2 ** np.arange(steps)[::-1]:
        ahead = take(padded, at + (stride - 1))
        # Written so that NaN comes last, as in NumPy.
        at = np.where(values <= ahead if side == "left" else values < ahead, at, at + stride)
    return np.minimum(at, len(ordered))


@_implements(np.interp)
def _interp(x: Any, knots: np.ndarray, heights: np.ndarray) -> Any:
    x = x.clip(knots[0], knots[-1])
    at = np.searchsorted(knots[1:-1], x, side="right")
    return take(np.diff(heights) / np.diff(knots), at) * (x - take(knots, at)) + take(heights, at)


@_implements(np.ndarray.view)
def _view(x: Any, dtype: np.dtype) -> Any:
    """The bits of a float32, by arithmetic: this opset has no operator that reinterprets them."""
    if (x.dtype, dtype) != (np.float32, np.uint32):
        raise UntraceableError(f"a view of {x.dtype} as {dtype}")
    size, powers = np.minimum(np.abs(x.astype(np.float64)), 2.0**128), 2.0 ** np.arange(-126, 128)
    exponent = np.searchsorted(powers[1:], size, side="right")
    bits = (exponent + size / take(powers, exponent)) * 2**23 + (x < 0) * 2.0**31
    return np.where(np.isnan(x), float(np.float32("nan").view(np.uint32)), bits).astype(dtype)


OPERATIONS |= {ufunc: partial(_elementwise, name) for ufunc, name in ARITHMETIC.items()}
OPERATIONS |= {ufunc: partial(_either, names) for ufunc, names in EITHER.items()}
OPERATIONS |= {ufunc: partial(_test, name) for ufunc, name in TESTS.items()}
OPERATIONS |= {
    np.right_shift: partial(_elementwise, "BitShift", direction="RIGHT"),
    np.not_equal: lambda left, right: ~(left == right),
    np.logical_not: lambda x: ~x.astype(bool),
    np.logical_and: lambda left, right: left.astype(bool) & right.astype(bool),
    np.logical_or: lambda left, right: left.astype(bool) | right.astype(bool),
    np.square: lambda x: x * x,
    np.tan: lambda x: np.sin(x) / np.cos(x),
    np.log2: partial(_logarithm, 2),
    np.log10: partial(_logarithm, 10),
    np.logaddexp: lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b))),
    np.round: lambda x, decimals=0: np.rint(x * 10**decimals) / 10**decimals,
    np.nan_to_num: lambda x: np.where(np.isnan(x), 0, x.clip(-(big := np.finfo(x.dtype).max), big)),
    np.isin: lambda x, values: find(np.unique(values), x) >= 0,
    np.zeros_like: lambda x: x.lift(0, x.dtype).broadcast_to(x.shape),
    np.broadcast_to: Traced.broadcast_to,
    np.reshape: Traced.reshape,
    np.transpose: Traced.transpose,
    np.ravel: lambda x: x.reshape(-1),
    np.squeeze: lambda x, axis: x.reshape(np.delete(x.shape, axis)),
    np.stack: lambda xs, axis=0: np.concatenate([np.expand_dims(x, axis) for x in xs], axis),
    np.sum: partial(_reduce, "ReduceSum"),
    np.mean: partial(_reduce, "ReduceMean"),
    np.max: partial(_reduce, "ReduceMax"),
    np.min: partial(_reduce, "ReduceMin"),
    np.any: lambda x, axis=None: x.astype(bool).sum(axis) > 0,
    np.logical_or.reduce: np.any,
}
