"""The formulas of `features.derive`, evaluated on whole columns by simpleeval.

A formula may come from a stranger's model folder. So the evaluator knows no attributes, indexing
or containers, every value is a float64 or an array of them, and a formula's size is bounded.
"""

import ast
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from simpleeval import InvalidExpression, SimpleEval

from tabfit.errors import TabfitError, listing
from tabfit.reading.rows import Levels
from tabfit.reading.text import category_key

MAX_CHARACTERS, MAX_NODES = 2000, 400
# A text is matched too, so that backticks within it stay.
_QUOTED = re.compile(r"""`((?:[^`]|``)+)`|"[^"]*"|'[^']*'""")
_TEXT_ADVICE = 'a category can only be compared with a text, as in zone == "north"'

Value = np.ndarray | np.float64 | Levels | str


def _on_numbers(function: Callable[..., Any], keeps_missing: bool = True) -> Callable[..., Any]:
    """The function, giving NaN where it is undefined or infinite, or where an argument is NaN."""

    def call(*values: Value) -> np.ndarray:
        if any(isinstance(value, Levels | str) for value in values):
            raise InvalidExpression(_TEXT_ADVICE)
        result = function(*values).astype(np.float64)
        gaps = [np.isnan(value) for value in values if keeps_missing]  # type: ignore[arg-type]
        return np.where(reduce(np.logical_or, gaps, np.isinf(result)), np.nan, result)

    return call


def _equal(left: Value, right: Value) -> np.ndarray:
    if isinstance(left, str):
        left, right = right, left
    if isinstance(left, Levels) and isinstance(right, str):
        wanted = category_key(right)
        return left.by_row([category_key(key) == wanted if key else np.nan for key in left.keys])
    return _on_numbers(np.equal)(left, right)


def _is_missing(value: Value) -> np.ndarray:
    if isinstance(value, Levels):
        return value.are_blank().astype(np.float64)
    return _on_numbers(np.isnan, keeps_missing=False)(value)


def _where(condition: Any, then: Any, otherwise: Any) -> np.ndarray:
    return np.where(np.isnan(condition), np.nan, np.where(condition, then, otherwise))


_UFUNCS: dict[type, np.ufunc] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.FloorDiv: np.floor_divide, ast.Mod: np.mod, ast.Pow: np.power},
    **{ast.USub: np.negative, ast.UAdd: np.positive, ast.Not: np.logical_not},
    **{ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal},
    **{ast.And: np.logical_and, ast.Or: np.logical_or},
}
OPERATORS: dict[type, Callable[..., Any]] = {
    **{node: _on_numbers(ufunc) for node, ufunc in _UFUNCS.items()},
    ast.Eq: _equal,
    ast.NotEq: lambda left, right: 1 - _equal(left, right),
}
_UNARY = (
    *("abs", "sqrt", "exp", "log", "log1p", "log2", "log10"),
    *("sin", "cos", "tan", "floor", "ceil", "round"),
)
# By name, each with its number of arguments: a ufunc would write into a further one.
FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    **{name: (1, _on_numbers(getattr(np, name))) for name in _UNARY},
    "min": (2, _on_numbers(np.minimum)),
    "max": (2, _on_numbers(np.maximum)),
    "where": (3, _on_numbers(_where, keeps_missing=False)),
    "isnan": (1, _is_missing),
}


class _ColumnEval(SimpleEval):
    """Python's `and`, `or`, `if` and chained comparisons, row by row."""

    def __init__(self, names: Mapping[str, Value]) -> None:
        super().__init__(OPERATORS, {name: f for name, (_, f) in FUNCTIONS.items()}, names)
        kept = (ast.Name, ast.UnaryOp, ast.BinOp, ast.Call)
        self.nodes: dict[type, Any] = {node: self.nodes[node] for node in kept} | {
            ast.Constant: lambda n: n.value if isinstance(n.value, str) else np.float64(n.value),
            ast.BoolOp: lambda n: reduce(OPERATORS[type(n.op)], map(self._eval, n.values)),
            ast.IfExp: lambda n: FUNCTIONS["where"][1](
                *map(self._eval, (n.test, n.body, n.orelse))
            ),
            ast.Compare: self._compare,
        }

    def _compare(self, node: ast.Compare) -> np.ndarray:
        left, result = self._eval(node.left), np.ones(())
        for operator, right in zip(node.ops, map(self._eval, node.comparators), strict=True):
            left, result = right, result * OPERATORS[type(operator)](left, right)
        return result


class Formula:
    """A checked expression. `names` are those that it reads; backticks quote an awkward one."""

    def __init__(self, name: str, text: str) -> None:
        self._where, self._text = f"features.derive: {name[:60]!r}", text
        if len(text) > MAX_CHARACTERS:
            raise self.error(f"is longer than {MAX_CHARACTERS:,} characters")
        quoted: dict[str, str] = {}

        def placeholder(match: re.Match[str]) -> str:
            if match[1] is None:
                return match[0]
            quoted[key := f"__column_{len(quoted)}"] = match[1].replace("``", "`")
            return f" {key} "

        try:
            self._tree = ast.parse(f"({_QUOTED.sub(placeholder, text)}\n)", mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self.error(
                f"is no formula: {text[:80]!r}. Put names with spaces or signs in backticks, as in "
                "`Miete [€]` / area"
            ) from None
        if len(nodes := list(ast.walk(self._tree))) > MAX_NODES:
            raise self.error("has too many terms. Divide it into several formulas")
        for node in nodes:
            self._check(node)
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        read = [node for node in nodes if isinstance(node, ast.Name) and node not in called]
        for node in read:
            node.id = quoted.get(node.id, node.id)
        self.names = list(dict.fromkeys(node.id for node in read))
        constants = (node.value for node in nodes if isinstance(node, ast.Constant))
        self.texts = [value for value in constants if isinstance(value, str)]
        if not self.names:
            raise self.error("uses no column. Backticks, not quotes, go around a column's name")

    def __call__(self, columns: Mapping[str, Value]) -> np.ndarray:
        try:
            with np.errstate(all="ignore"):
                result = _ColumnEval(columns).eval(self._text, self._tree)
                return OPERATORS[ast.UAdd](result)
        except (InvalidExpression, OverflowError, RecursionError, TypeError) as error:
            raise self.error(f"cannot be computed: {error}") from None

    def error(self, problem: str) -> TabfitError:
        return TabfitError(f"{self._where} {problem}" + "." * (problem[-1] != "?"))

    def _check(self, node: ast.AST) -> None:
        plain = (ast.Name, ast.Load, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp)
        if isinstance(node, ast.Call):
            name = getattr(node.func, "id", "")
            if name not in FUNCTIONS:
                raise self.error(
                    f"calls {ast.unparse(node.func)[:40]!r}. The functions are "
                    f"{listing(FUNCTIONS, len(FUNCTIONS))}, and a column's name goes in backticks"
                )
            if len(node.args) != (count := FUNCTIONS[name][0]) or node.keywords:
                raise self.error(
                    f"must call {name} with {count} unnamed argument{'s' * (count > 1)}"
                )
        elif isinstance(node, ast.Constant) and isinstance(node.value, int | float | str):
            return
        elif not isinstance(node, (*plain, *OPERATORS)):
            raise self.error(
                "may hold only columns, numbers, functions, comparisons, + - * / // % **, and, or, "
                "not, if and else. Put names with spaces or signs in backticks"
            )
