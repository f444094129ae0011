"""Arithmetic on text from a model, which is never given to `eval`."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from toolrelay import ToolError, tool

_LARGEST = 10**100


def _power(base: float, exponent: float) -> float:
    estimate = math.pow(base, exponent)  # Overflows at once, where 9**9**9 would take minutes.
    return base**exponent if 1 < abs(estimate) <= _LARGEST else estimate


_OPERATORS: dict[type[ast.AST], Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


@tool(idempotent=True, timeout=30)
def calculate(expression: Annotated[str, Field(max_length=200)]) -> float:
    """Work out an arithmetic expression.

    Args:
        expression: Numbers, parentheses, sqrt() and + - * / // % **, as in (2 + 3) * 4.5.
    """
    try:
        value = _evaluate(ast.parse(expression.strip().replace("^", "**"), mode="eval").body)
    except ZeroDivisionError:
        raise ToolError("That divides by zero.") from None
    except OverflowError:
        raise ToolError("A number in that is too large: the limit is 10**100.") from None
    except (SyntaxError, ValueError):
        raise ToolError(
            "That cannot be worked out. Use only real numbers, parentheses, sqrt() and "
            "+ - * / // % **."
        ) from None
    if isinstance(value, float):
        value = float(f"{value:.15g}")  # So that 0.1 + 0.2 is 0.3.
        return int(value) if value.is_integer() and abs(value) < 1e15 else value
    return value


def _evaluate(node: ast.expr) -> float:
    value: float
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            value = number
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_evaluate(left), _evaluate(right))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_evaluate(operand))
        case ast.Call(ast.Name("sqrt"), [argument], []):
            value = math.sqrt(_evaluate(argument))
        case _:
            raise SyntaxError
    if abs(value) > _LARGEST:
        raise OverflowError
    return value
