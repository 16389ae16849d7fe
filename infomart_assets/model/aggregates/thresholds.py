"""Thresholds by queue, switch, tenant, medium and date, as SQL.

An option's name is its scope: `default`, `chat`, `tenant:101`, `queue:Sales:chat@2026-03-01`.
"""

import re
import zlib
from collections.abc import Callable
from datetime import date
from operator import itemgetter
from typing import NamedTuple

from infomart_assets.model.aggregates import options as agg
from infomart_assets.model.core.resource_names import encode_name
from infomart_assets.model.core.settings import TIME_ZONE
from resources.errors import MartError
from resources.options import Option, Options, split_date
from resources.windows import get_days_window

Numbers = tuple[int, ...]
THRESHOLD_OPTIONS = (
    agg.AGENT_THRESHOLDS,
    agg.ID_THRESHOLDS,
    agg.QUEUE_THRESHOLDS,
    agg.ABANDON_BOUNDS,
    agg.ACCEPT_BOUNDS,
)
FORMER_NAMES_ALIAS = "former"
"""The alias under which a source with queue scopes joins RESOURCE_FORMER_NAMES."""
_NAME_COLUMNS = {"queue": "r.RESOURCE_NAME", "switch": "r.SWITCH_NAME", "tenant": "t.TENANT_NAME"}
_SLOT_COLUMNS = {
    agg.AGENT_THRESHOLDS: "irf.START_DATE_TIME_KEY",
    agg.ID_THRESHOLDS: "irf.INTERACTION_SDT_KEY",
}
_NAME = re.compile(r"(?:(?P<kind>queue|switch|tenant):(?P<name>[^:]+)(?::|$))?(?P<medium>[^:@]*)")


class Scope(NamedTuple):
    option_name: str
    kind: str | None
    """`queue`, `switch`, `tenant`, or None for any."""
    name: str | None
    medium: str
    """Empty for any."""
    first_day: date | None

    @property
    def precedence(self) -> tuple[int, bool, int]:
        """The lowest wins: the narrowest scope, and within it the latest date."""
        kind_rank = [*_NAME_COLUMNS, None].index(self.kind)
        return kind_rank, not self.medium, -(self.first_day or date.min).toordinal()

    @property
    def tenant_key(self) -> int | None:
        is_key = self.kind == "tenant" and re.fullmatch("[0-9]{1,9}", self.name or "")
        return int(self.name or 0) if is_key else None


def list_scopes(options: Options, option: Option[Numbers]) -> list[Scope]:
    """Returns the scopes configured for `option`, except the undated `default`."""
    names = options.configured.get(option.section, {})
    return [_parse_scope(option, name) for name in sorted(names) if name != "default"]


def list_scope_names(options: Options, kind: str) -> list[str]:
    """Returns the names of the queues, switches or tenants (`kind`) that have a threshold."""
    scopes = (scope for option in THRESHOLD_OPTIONS for scope in list_scopes(options, option))
    return sorted({scope.name for scope in scopes if scope.kind == kind and scope.name})


def build_scope_case(
    options: Options, option: Option[Numbers], sql: Callable[[Numbers], object]
) -> str:
    """Returns SQL that applies `sql` to the numbers of the narrowest scope that matches a row."""
    cases = sorted(
        (scope.precedence, name_rank, condition, sql(options.get(option, name=scope.option_name)))
        for scope in list_scopes(options, option)
        for name_rank, condition in enumerate(_build_conditions(options, option, scope))
    )
    otherwise = sql(options.get(option, name="default"))
    choices = " ".join(f"WHEN {condition} THEN {value}" for *_, condition, value in cases)
    return f"CASE {choices} ELSE {otherwise} END" if cases else f"{otherwise}"


def build_terms(options: Options, option: Option[Numbers], *names: str) -> dict[str, str]:
    """Returns a term for each number of `option`, keyed by `names`."""
    return {name: build_scope_case(options, option, itemgetter(n)) for n, name in enumerate(names)}


def build_bucket_terms(
    options: Options, option: Option[Numbers], prefix: str, seconds: str
) -> dict[str, str]:
    """Returns terms for the bucket that `seconds` falls in, and for the key of the bounds."""

    def format_bucket(bounds: Numbers) -> str:
        steps = (f"WHEN {seconds} <= {bound} THEN {n}" for n, bound in enumerate(bounds, 1))
        return f"CASE {' '.join(steps)} ELSE {len(bounds) + 1} END"

    return {
        f"{prefix}_bucket": build_scope_case(options, option, format_bucket),
        f"{prefix}_range": build_scope_case(options, option, compute_range_key),
    }


def compute_range_key(bounds: Numbers) -> int:
    """Returns a key that depends only on `bounds`, so SQL can be printed without a mart."""
    return zlib.crc32(",".join(map(str, bounds)).encode()) >> 1


def collect_bounds(options: Options) -> set[Numbers]:
    return {
        options.get(option, name=name)
        for option in (agg.ABANDON_BOUNDS, agg.ACCEPT_BOUNDS)
        for name in ("default", *options.configured.get(option.section, {}))
    }


def _parse_scope(option: Option[Numbers], option_name: str) -> Scope:
    kinds = list(_NAME_COLUMNS) if "QUEUE" in option.section else ["tenant"]
    undated_name, first_day = split_date(option_name)
    match = _NAME.fullmatch(undated_name)
    if not undated_name or not match or match["kind"] not in (*kinds, None):
        forms = ", ".join(f"{kind}:NAME[:MEDIUM]" for kind in kinds)
        raise MartError(
            f"{option.section}.{option_name}: the name must be default, MEDIUM or {forms},"
            " optionally followed by @YYYY-MM-DD."
        )
    medium = "" if undated_name == "default" else match["medium"]
    return Scope(option_name, match["kind"], match["name"], medium, first_day)


def _build_conditions(options: Options, option: Option[Numbers], scope: Scope) -> list[str]:
    """Returns the SQL that matches `scope` by a current name and, for a queue, by a former one."""
    conditions = (
        [f"UPPER(mt.MEDIA_NAME) = {_quote_text(scope.medium.upper())}"] if scope.medium else []
    )
    if scope.first_day:
        start = get_days_window(scope.first_day, scope.first_day, options.get(TIME_ZONE)).start
        conditions.append(f"{_SLOT_COLUMNS.get(option, 'msf.START_DATE_TIME_KEY')} >= {start}")
    if not (scope.kind and scope.name):
        return [" AND ".join(conditions)]
    name_tests = [f"{_NAME_COLUMNS[scope.kind]} = {_quote_text(scope.name)}"]
    if scope.tenant_key is not None:
        name_tests = [f"t.TENANT_KEY = {scope.tenant_key}"]
    elif scope.kind == "queue":
        former_names = f"{FORMER_NAMES_ALIAS}.FORMER_NAMES"
        name_tests.append(f"STRPOS({former_names}, {_quote_text(encode_name(scope.name))}) > 0")
    return [" AND ".join([*conditions, name_test]) for name_test in name_tests]


def _quote_text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"
