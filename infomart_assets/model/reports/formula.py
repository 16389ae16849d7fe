"""Arithmetic over the sums of a hierarchy's measures, such as `ACCEPTED_THR / OFFERED`."""

import ast
import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from resources.errors import MartError
from resources.options import format_suggestion

_MAX_LENGTH = 1_000
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_ALLOWED = (ast.BinOp, ast.Name, ast.Load, ast.Div, *_OPERATORS)


@lru_cache(maxsize=256)
def validate_formula(text: str) -> str:
    """Returns `text` in upper case on one line. Raises ValueError if it is not a valid formula."""
    text = " ".join(text.upper().split())
    try:
        nodes = list(ast.walk(_parse_tree(text))) if len(text) <= _MAX_LENGTH else []
    except SyntaxError, ValueError, RecursionError:
        nodes = []
    if not any(isinstance(node, ast.Name) for node in nodes) or not all(map(_is_allowed, nodes)):
        raise ValueError(
            "expected measures and numbers with + - * / and brackets,"
            f" in {_MAX_LENGTH:,} characters."
        )
    return text


def _parse_tree(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        return type(node.value) in (int, float) and abs(node.value) < 10**9  # type: ignore[arg-type]
    return isinstance(node, _ALLOWED)


@dataclass(frozen=True)
class Formula:
    text: str
    measures: tuple[str, ...]
    """The measures that the formula reads, directly or transitively."""
    parts: Mapping[str, Formula]
    """The named formulas that it uses."""

    @classmethod
    def from_text(cls, text: str, measures: Collection[str], named: Mapping[str, str]) -> Formula:
        """Resolves each name in `text` to one of `measures`, or else to one of the `named`
        formulas.
        """
        names = [node for node in ast.walk(_parse_tree(text)) if isinstance(node, ast.Name)]
        used_measures: list[str] = []
        parts = {}
        for name in (node.id for node in sorted(names, key=lambda name_node: name_node.col_offset)):
            if name in measures:
                used_measures.append(name)
            elif name in named:
                # Excluding the name turns a cyclic reference into an unknown-name error.
                others = {other: definition for other, definition in named.items() if other != name}
                parts[name] = cls.from_text(named[name], measures, others)
                used_measures += parts[name].measures
            else:
                raise MartError(f"there is no measure {name}.{format_suggestion(name, measures)}")
        return cls(text, tuple(dict.fromkeys(used_measures)), parts)

    @property
    def is_measure(self) -> bool:
        return self.measures == (self.text,)

    def __str__(self) -> str:
        if self.text in self.parts:
            return str(self.parts[self.text])
        return "; ".join([self.text, *(f"{name} = {part}" for name, part in self.parts.items())])

    def build_expression(self, is_unavailable: Callable[[str], pl.Expr]) -> pl.Expr:
        """Returns the formula's value, which is null if a denominator is 0.

        A sum tolerates a term for which `is_unavailable` is true, and is null if that holds for
        all.
        """
        value, is_blank = self._evaluate_node(_parse_tree(self.text), is_unavailable)
        return pl.when(~is_blank).then(value)

    def is_blank_without(self, measures: Collection[str]) -> bool:
        _, is_blank = self._evaluate_node(
            _parse_tree(self.text), lambda name: pl.lit(name in measures)
        )
        return bool(pl.select(is_blank).item())

    def _evaluate_node(
        self, node: ast.expr, is_unavailable: Callable[[str], pl.Expr]
    ) -> tuple[pl.Expr, pl.Expr]:
        match node:
            case ast.Name(name) if part := self.parts.get(name):
                return part._evaluate_node(_parse_tree(part.text), is_unavailable)
            case ast.Name(name):
                return pl.col(name), is_unavailable(name)
            case ast.BinOp(left, operation, right):
                (left_value, is_left_blank), (right_value, is_right_blank) = (
                    self._evaluate_node(operand, is_unavailable) for operand in (left, right)
                )
                if isinstance(operation, ast.Div):
                    return left_value / pl.when(right_value != 0).then(
                        right_value
                    ), is_left_blank | is_right_blank
                is_blank = {ast.Add: is_left_blank & is_right_blank, ast.Sub: is_left_blank}
                value = _OPERATORS[type(operation)](left_value, right_value)
                return value, is_blank.get(type(operation), is_left_blank | is_right_blank)
        return pl.lit(ast.literal_eval(node)), pl.lit(False)
