"""An array without values, which adds a node to a graph for each NumPy operation on it.

It follows NumPy's dispatch protocols (NEP 13, 18 and 35). In-place operations and `out=` rebind
the array, and do not reach its views.
"""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.mixins import NDArrayOperatorsMixin

from tabfit.tracing.graph import ROWS, Graph
from tabfit.tracing.protobuf import TENSOR_TYPES

# By NumPy's function, ufunc or method of a ufunc, how it is recorded.
OPERATIONS: dict[Any, Callable[..., Any]] = {}

Shape = tuple[int, ...]


class UntraceableError(Exception):
    """Prediction code did something that a graph cannot."""


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *arguments, **options: function(self, *arguments, **options)


class Traced(NDArrayOperatorsMixin):
    def __init__(self, graph: Graph, name: str, shape: Sequence[int], dtype: Any) -> None:
        self.graph, self.name, self.shape, self.dtype = graph, name, tuple(shape), np.dtype(dtype)

    def apply(
        self,
        operator: str,
        *others: Any,
        shape: Sequence[int] | None = None,
        dtype: Any = None,
        **attributes: Any,
    ) -> "Traced":
        """An operator on this and the others. By default the result is like this one."""
        inputs = (self.lift(other).name for other in others)
        name = self.graph.node(operator, self.name, *inputs, **attributes)
        shape = self.shape if shape is None else shape
        return Traced(self.graph, name, shape, self.dtype if dtype is None else dtype)

    def lift(self, value: Any, dtype: Any = None) -> "Traced":
        """Any array or number, as a value of this one's graph."""
        if isinstance(value, Traced):
            return value if dtype is None else value.astype(dtype)
        value = np.asarray(value, dtype)
        # A constant with an axis of rows, such as `np.zeros(len(x))`, is stored as one row.
        row = value[tuple(slice(1 if has_rows(size) else None) for size in value.shape) or ...]
        if row.shape != value.shape and (row != value).any():
            raise UntraceableError("values that depend on a row's position")
        constant = Traced(self.graph, self.graph.constant(row), row.shape, row.dtype)
        return constant.broadcast_to(value.shape)

    def apply_graph(self, graph: bytes, shape: Shape) -> "Traced":
        """Another ONNX graph, whose result has this shape."""
        name = self.graph.inline(graph, self.name)
        return Traced(self.graph, name, shape, self.dtype)

    def refuse(self) -> int:
        """See `arrays.count_refused`."""
        self.graph.refusals.append(self)
        return 0

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: tuple = (), **options: Any
    ) -> "Traced":
        if method != "__call__":
            return _operation(getattr(ufunc, method))(*inputs, **{"axis": 0} | options)
        if options.keys() - {"dtype", "casting", "order"}:
            raise UntraceableError(f"numpy.{ufunc.__name__} with {', '.join(options)}")
        # Python's numbers take the type of the arrays.
        given = (type(x) if type(x) in (int, float) else _dtype(x) for x in inputs)
        wanted = (*[None] * ufunc.nin, options.get("dtype"))
        *types, dtype = ufunc.resolve_dtypes((*given, None), signature=wanted, casting="unsafe")
        operands = map(self.lift, inputs, types)
        return _written(_operation(ufunc)(*operands).astype(dtype), *out)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function in (np.asarray, np.array):  # With `like=`.
            return self.lift(*arguments, **options)
        options = dict(options)
        out = options.pop("out", None)
        return _written(_operation(function)(*arguments, **options), out)

    def astype(self, dtype: Any, **_: Any) -> "Traced":
        if (dtype := np.dtype(dtype)) == self.dtype:
            return self.copy()
        return self.apply("Cast", dtype=dtype, to=TENSOR_TYPES[dtype])

    def copy(self, order: str = "C") -> "Traced":
        return Traced(self.graph, self.name, self.shape, self.dtype)

    def reshape(self, *sizes: Any) -> "Traced":
        shape = np.ravel(sizes).tolist()
        if -1 in shape:
            shape[shape.index(-1)] = self.size // -prod(shape)
        if prod(shape) != self.size:
            raise ValueError(f"cannot reshape {self.shape} into {shape}")
        if tuple(shape) == self.shape:
            return self.copy()
        target = np.array([-1 if has_rows(size) else size for size in shape], np.int64)
        return self.apply("Reshape", target, shape=shape)

    def broadcast_to(self, shape: Sequence[int]) -> "Traced":
        if (shape := np.broadcast_shapes(self.shape, shape)) == self.shape:
            return self.copy()
        per_row = np.array([size // ROWS if has_rows(size) else 0 for size in shape])
        sizes = Traced(self.graph, self.graph.rows, (1,), np.int64) * per_row
        return self.apply("Expand", sizes + (shape - per_row * ROWS), shape=shape)

    def transpose(self, *axes: Any) -> "Traced":
        given = np.ravel(axes).tolist() if axes and axes[0] is not None else range(self.ndim)[::-1]
        if (order := [normalize_axis_index(at, self.ndim) for at in given]) == sorted(order):
            return self.copy()
        return self.apply("Transpose", shape=[self.shape[at] for at in order], perm=order)

    def __getitem__(self, key: Any) -> "Traced":
        """Numbers, slices, `None` and `...`; or slices and one array of integers."""
        keys = list(key) if isinstance(key, tuple) else [key]
        if not any(k is ... for k in keys):
            keys.append(...)
        rest = self.ndim - sum(k is not None and k is not ... for k in keys)
        keys = [part for k in keys for part in ([slice(None)] * rest if k is ... else [k])]
        picks = [k for k in keys if not isinstance(k, slice | None)]
        if len(picks) > 1 and not all(isinstance(k, int | np.integer) for k in picks):
            raise UntraceableError("an index of several arrays")
        result, axis = self.copy(), 0
        for k in keys:
            before = result.ndim
            if k is None:
                result = np.expand_dims(result, axis)  # type: ignore[assignment]
            else:
                result = result._slice(k, axis) if isinstance(k, slice) else result.take(k, axis)
            axis += result.ndim - before + (k is not None)
        return result

    def _slice(self, key: slice, axis: int) -> "Traced":
        if (kept := range(size := self.shape[axis])[key]) == range(size):
            return self
        if has_rows(size):
            raise UntraceableError("some of the rows")
        shape = (*self.shape[:axis], len(kept), *self.shape[axis + 1 :])
        if kept.step != 1:
            return self.take(np.array(kept), axis)
        return self.apply("Slice", [kept.start], [kept.stop], [axis], shape=shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Traced"]:
        if has_rows(len(self)):
            raise UntraceableError("a loop over the rows")
        return (self[at] for at in range(len(self)))

    def _needs_values(self, *_: Any, **__: Any) -> NoReturn:
        raise UntraceableError("code that looks at single values")

    __array__ = __bool__ = __float__ = __index__ = __setitem__ = tolist = item = _needs_values

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def T(self) -> "Traced":
        return self.transpose()

    @property
    def mT(self) -> "Traced":
        return self.swapaxes(-1, -2)

    def clip(self, min: Any = None, max: Any = None, **options: Any) -> Any:
        return np.clip(self, min, max, **options)

    def view(self, dtype: Any) -> "Traced":
        return OPERATIONS[np.ndarray.view](self, np.dtype(dtype))

    any, max, min, sum, mean = map(_method, (np.any, np.max, np.min, np.sum, np.mean))
    take, squeeze, swapaxes, ravel = map(_method, (np.take, np.squeeze, np.swapaxes, np.ravel))


def has_rows(size: int) -> bool:
    return size > 0 and size % ROWS == 0


def _dtype(value: Any) -> np.dtype:
    return value.dtype if isinstance(value, Traced) else np.asarray(value).dtype


def _operation(function: Any) -> Callable[..., Any]:
    if function not in OPERATIONS:
        raise UntraceableError(f"numpy.{function.__name__}")
    return OPERATIONS[function]


def _written(result: Traced, out: Any = None) -> Traced:
    """For `out=`. A NumPy array cannot hold the result, but `+=` rebinds its name to it."""
    if out is None:
        return result
    result = result.astype(out.dtype).broadcast_to(out.shape)
    if isinstance(out, Traced):
        out.name = result.name
        return out
    return result
