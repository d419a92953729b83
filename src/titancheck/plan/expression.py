"""The conditions of rules: Python's arithmetic, comparisons and logic over dotted names, and nothing else."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Not: operator.not_,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_SYNTAX = (ast.BoolOp, ast.boolop, ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Constant, ast.Load)
_WORDS = {"true": True, "false": False}  # as the TOML around a rule spells them


class MissingFactError(LookupError):
    """The condition needs a name that the facts lack."""


@cache
def names_in(text: str) -> tuple[str, ...]:
    """The facts that a condition reads. A ValueError says why it is no condition."""
    return tuple(dict.fromkeys(name for name in _names(_parse(text)) if name not in _WORDS))


def holds(text: str, facts: Mapping[str, Any]) -> bool:
    names_in(text)
    return bool(_value(_parse(text), facts))


@cache
def _parse(text: str) -> ast.expr:
    try:
        return ast.parse(" ".join(text.splitlines()).strip(), mode="eval").body
    except SyntaxError as error:
        raise ValueError(error.msg) from None


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    if isinstance(node, ast.Name):
        return node.id
    raise ValueError(f"'{ast.unparse(node)}' is no name")


def _names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name | ast.Attribute):
        yield _dotted(node)
    elif isinstance(node, _SYNTAX) or type(node) in _OPERATORS:
        for child in ast.iter_child_nodes(node):
            yield from _names(child)
    else:
        raise ValueError(f"'{ast.unparse(node) or type(node).__name__}' is not allowed")


def _value(node: ast.expr, facts: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.List(items):
            return [_value(item, facts) for item in items]
        case ast.BoolOp(op, parts):
            return (all if isinstance(op, ast.And) else any)(_value(part, facts) for part in parts)
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_value(operand, facts))
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_value(left, facts), _value(right, facts))
        case ast.Compare(left, ops, rights):
            sides = [_value(side, facts) for side in (left, *rights)]
            return all(_OPERATORS[type(op)](a, b) for op, a, b in zip(ops, sides, sides[1:], strict=False))
    name = _dotted(node)
    if name not in facts and name not in _WORDS:
        raise MissingFactError(name)
    return _WORDS[name] if name in _WORDS else facts[name]
