"""Checks a vendor's SQL against its documented rules, and translates it for SQLite."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.tokens import TokenType


class StatementError(Exception):
    """The vendor's server would refuse the statement."""


@dataclass(frozen=True)
class Rules:
    dialect: str
    reserved_words: frozenset[str]
    max_identifier_length: int
    max_select_columns: int
    folds_to_upper_case: bool
    check_statement: Callable[[exp.Expression, list], None]
    """Applies the vendor's other rules to a syntax tree and its tokens."""


class Translation(NamedTuple):
    sql: str
    tables: frozenset[str]
    """As `name` or `schema.name`, after folding."""
    columns: frozenset[str]
    """The referenced columns, after folding, other than those that an alias defines."""
    result_columns: tuple[tuple[str, str | None], ...]
    """Each column's name, and the table column whose type it has. Empty for `SELECT *`."""


def check_rule(condition, message):
    if not condition:
        raise StatementError(message)


@cache
def translate_statement(sql, rules):
    try:
        tree = sqlglot.parse_one(sql, rules.dialect)
    except sqlglot.errors.SqlglotError as error:
        raise StatementError(f"Syntax error: {error}") from None
    check_rule(isinstance(tree, exp.Query), "The login may only SELECT.")
    tokens = sqlglot.tokenize(sql, rules.dialect)
    check_rule(
        all(token.token_type != TokenType.LIMIT for token in tokens), "LIMIT is not supported."
    )
    _check_expressions(tree, rules)
    rules.check_statement(tree, tokens)
    for identifier in tree.find_all(exp.Identifier):
        _fold_identifier(identifier, rules)
    aliases = {alias.alias for alias in tree.find_all(exp.Alias) if _is_visible(alias, tree)}
    columns = {column.name for column in tree.find_all(exp.Column)} - aliases
    result_columns = () if tree.is_star else tuple(map(_describe_projection, tree.selects))
    # SQLite stores a qualified table under a name with a dot.
    for table in tree.find_all(exp.Table):
        table.set("this", exp.to_identifier(".".join(part.name for part in table.parts), True))
        table.set("db", None)
    for column in tree.find_all(exp.Column):
        if column.db:
            column.set("table", exp.to_identifier(f"{column.db}.{column.table}", True))
            column.set("db", None)
    tables = frozenset(table.name for table in tree.find_all(exp.Table))
    sqlite_sql = tree.transform(_translate_node).sql("sqlite", identify=True)
    return Translation(sqlite_sql, tables, frozenset(columns), result_columns)


def _is_visible(alias, tree):
    """An alias can be referenced from an outer query, and from its query's ORDER BY."""
    order = alias.parent.args.get("order")
    is_ordered = order and any(column.name == alias.alias for column in order.find_all(exp.Column))
    return alias.find_ancestor(exp.Subquery) is not None or is_ordered


def _check_expressions(tree, rules):
    check_rule(not tree.find(exp.Boolean), "TRUE and FALSE are not supported.")
    for select in tree.find_all(exp.Select):
        check_rule(len(select.selects) <= rules.max_select_columns, "The select list is too long.")
        for projection in select.selects:
            value = projection.unalias().unnest()
            is_condition = isinstance(value, exp.Predicate | exp.Connector | exp.Not)
            check_rule(not is_condition, "A condition cannot be selected.")
        grouped = select.args["group"].expressions if select.args.get("group") else []
        check_rule(not any(key.is_int for key in grouped), "GROUP BY does not take a position.")
    for where in tree.find_all(exp.Where):
        check_rule(not isinstance(where.this, exp.Column | exp.Literal), "WHERE needs a condition.")


def _fold_identifier(identifier, rules):
    name = identifier.name
    check_rule(len(name) <= rules.max_identifier_length, f"The identifier {name} is too long.")
    if not identifier.quoted:
        check_rule(name.upper() not in rules.reserved_words, f"{name} is a reserved word.")
        identifier.set("this", name.upper() if rules.folds_to_upper_case else name)


def _describe_projection(projection):
    value = projection.unalias()
    while isinstance(value, exp.Min | exp.Max | exp.Sum | exp.Coalesce):
        value = value.this
    return projection.output_name, value.name if isinstance(value, exp.Column) else None


def _translate_node(node):
    if isinstance(node, exp.StrToDate | exp.StrToTime | exp.National):
        return exp.Literal.string(node.name if isinstance(node, exp.National) else node.this.name)
    if isinstance(node, exp.DataType) and node.is_type("decimal") and len(node.expressions) == 1:
        return exp.DataType.build("bigint")
    if isinstance(node, exp.DataType) and node.is_type(*exp.DataType.TEXT_TYPES):
        return exp.DataType.build("text")
    return node
