"""The conditions of rules: Python's arithmetic, comparisons and logic over dotted names, and nothing else."""

import ast
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, cast

from simpleeval import EvalWithCompoundTypes, IterableTooLong

from titancheck.plan import syntax

# simpleeval takes more than these, and refuses the rest only when it evaluates them. A file is checked whole.
_SYNTAX = (
    *(ast.BoolOp, ast.boolop, ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Constant, ast.Load),
    *(ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.Not, ast.USub),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)
_WORDS = {"true": True, "false": False}  # as the TOML around a rule spells them


class MissingFactError(LookupError):
    """The condition needs a name that the facts lack."""


@cache
def names_in(text: str) -> tuple[str, ...]:
    """The facts that a condition reads. A ValueError says why it is no condition."""
    return tuple(dict.fromkeys(name for name in _names(_parse(text)) if name not in _WORDS))


def holds(text: str, facts: Mapping[str, Any]) -> bool:
    def fact(node: ast.AST) -> Any:
        if (name := _dotted(node)) not in facts and name not in _WORDS:
            raise MissingFactError(name)
        return _WORDS[name] if name in _WORDS else facts[name]

    names_in(text)
    evaluator = EvalWithCompoundTypes()
    logic = evaluator.nodes[ast.BoolOp]  # gives an operand, where rules expect true or false
    evaluator.nodes |= {ast.Name: fact, ast.Attribute: fact, ast.BoolOp: lambda node: bool(logic(node))}
    try:
        return bool(evaluator.eval(text, _parse(text)))
    except IterableTooLong:
        raise OverflowError("it makes a text or a list that is too long") from None


@cache
def _parse(text: str) -> ast.expr:
    try:
        return cast(ast.Expression, syntax.parse(" ".join(text.splitlines()).strip(), "eval")).body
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
    elif isinstance(node, _SYNTAX):
        for child in ast.iter_child_nodes(node):
            yield from _names(child)
    else:
        raise ValueError(f"'{ast.unparse(node) or type(node).__name__}' is not allowed")
