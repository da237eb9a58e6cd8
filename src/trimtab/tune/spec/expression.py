"""Formulas over columns, such as `(bits - last_bits) / seconds`. They are parsed, never run as Python."""

import ast
import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import polars as pl

_OPERATORS: dict[type, Callable[..., pl.Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.And: operator.and_,
    ast.Or: operator.or_,
}
_FUNCTIONS = {"abs": pl.Expr.abs, "log": pl.Expr.log, "log10": pl.Expr.log10, "exp": pl.Expr.exp, "sqrt": pl.Expr.sqrt}
_EXTREMES = {"min": pl.min_horizontal, "max": pl.max_horizontal}
_LONGEST = 2000


class Expression:
    """A number or a condition. `numbers` and `texts` are the columns that it reads as each kind."""

    def __init__(self, text: str, condition: bool = False) -> None:
        self.text = text
        self.numbers: list[str] = []
        self.texts: list[str] = []
        self.words: list[tuple[str, str]] = []  # each text column, with the text that it is compared to
        self._quoted: list[str] = re.findall(r"`([^`]*)`", text)
        source = re.sub(r"`([^`]*)`", lambda found: f"_quoted_{self._quoted.index(found[1])}", text)
        if len(text) > _LONGEST:
            raise ValueError(f"a formula is longer than {_LONGEST} characters; shorten it")
        try:
            tree = ast.parse(f"({source}\n)", mode="eval").body
            self.expr = self._condition(tree) if condition else self._finite(tree)
        except SyntaxError, RecursionError, OverflowError:
            raise ValueError(
                f"cannot read the formula {text!r}; check its brackets, and put `backticks` around a name with spaces"
            ) from None

    def _refuse(self, node: ast.AST, wanted: str) -> ValueError:
        return ValueError(f"in the formula {self.text!r}, {ast.unparse(node)!r} is not {wanted}")

    def _name(self, node: ast.AST) -> str | None:
        """Counters are often called `DRB.IPThpDl`, and a histogram's bin `pmPrbUtil[3]`."""
        match node:
            case ast.Name(id=name):
                quoted = {f"_quoted_{index}": text for index, text in enumerate(self._quoted)}
                return quoted.get(name, name)
            case ast.Attribute(value=parent, attr=name) if prefix := self._name(parent):
                return f"{prefix}.{name}"
            case ast.Subscript(value=parent, slice=ast.Constant(value=int(index))) if prefix := self._name(parent):
                return f"{prefix}[{index}]"
        return None

    def _finite(self, node: ast.AST) -> pl.Expr:
        value = self._number(node)
        return pl.when(value.is_finite()).then(value)

    def _number(self, node: ast.AST) -> pl.Expr:
        if name := self._name(node):
            self.numbers.append(name)
            return pl.col(name).cast(pl.Float64)
        match node:
            case ast.Constant(value=int(value) | float(value)):
                return pl.lit(float(value), pl.Float64)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._number(left), self._number(right))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._number(operand))
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _FUNCTIONS:
                function: Any = _FUNCTIONS[name]
                return function(self._number(argument))
            case ast.Call(func=ast.Name(id=name), args=[_, _, *_] as arguments, keywords=[]) if name in _EXTREMES:
                values = [self._finite(argument) for argument in arguments]
                return pl.when(*(value.is_not_null() for value in values)).then(_EXTREMES[name](values))
        raise self._refuse(node, f"a number; use columns, + - * / ** and {', '.join([*_FUNCTIONS, *_EXTREMES])}")

    def _text(self, name: str, word: str) -> pl.Expr:
        """The column that is compared with `word`."""
        return pl.col(name).fill_null("")

    def _condition(self, node: ast.AST) -> pl.Expr:
        match node:
            case ast.BoolOp(op=op, values=values):
                return reduce(_OPERATORS[type(op)], map(self._condition, values))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return ~self._condition(operand)
            case ast.Compare(left=left, ops=ops, comparators=rights):
                return reduce(operator.and_, map(self._compare, [left, *rights[:-1]], ops, rights, strict=True))
        raise self._refuse(node, "a condition; compare it with < <= > >= == != or in [...]")

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> pl.Expr:
        match op, right:
            case ast.In() | ast.NotIn(), ast.List(elts=[_, *_] as options) | ast.Tuple(elts=[_, *_] as options):
                found = reduce(operator.or_, (self._compare(left, ast.Eq(), option) for option in options))
                return found if isinstance(op, ast.In) else ~found
            case ast.Eq() | ast.NotEq(), ast.Constant(value=str(text)) if name := self._name(left):
                self.texts.append(name)
                self.words.append((name, text.strip()))
                return _OPERATORS[type(op)](self._text(name, text.strip()).str.to_lowercase(), text.strip().lower())
            case _ if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._finite(left), self._finite(right))
        raise self._refuse(right, "a list such as ['a', 'b']")
