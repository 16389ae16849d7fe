"""Surveys an Info Mart before anything is written: its tables, their time ranges, the cutover."""

import time
from collections.abc import Iterable

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import (
    PERIOD_KEY,
    Hierarchy,
    list_columns,
)
from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from infomart_assets.model.aggregates.options import SUB_HOUR_SECONDS
from infomart_assets.model.core.agent_activity import SM_RES_STATE_FACT
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.dimensions import (
    RESOURCE,
    RESOURCE_GROUP_COMBINATION,
    TECHNICAL_DESCRIPTOR,
)
from infomart_assets.model.core.facts import INTERACTION_FACT, OPEN_END_TS
from infomart_assets.model.core.imported_history import Cutover, ImportedHistory, get_history_window
from infomart_assets.model.core.repeat_contacts import CUSTOMER_CONTACT_FACT
from infomart_assets.pipeline.history import validation
from infomart_assets.pipeline.history.aggregates import LegacyAggregates
from infomart_assets.pipeline.history.coverage import find_facts_start
from infomart_assets.pipeline.history.dimensions import (
    NUMBERED_DIMENSIONS,
    choose_namespace_index,
    list_dimensions,
    read_dimensions,
)
from infomart_assets.pipeline.history.facts import (
    DERIVED_COLUMNS,
    LegacyFacts,
    list_fact_parents,
)
from infomart_assets.pipeline.history.legacy_mart import LegacyMart
from infomart_assets.pipeline.history.memberships import read_memberships
from resources.errors import MartError
from resources.table import Table
from resources.windows import Window


class Survey:
    """Reads every table once, so a missing right or another calendar fails here."""

    def __init__(self, mart: Mart, legacy: LegacyMart) -> None:
        self.mart, self.legacy = mart, legacy
        self.dimensions = read_dimensions(legacy, mart.options)
        self.memberships = read_memberships(legacy)
        self.fact_parents = list_fact_parents(mart.options)
        self.facts: dict[str, LegacyFacts] = {}
        for table, parents in self.fact_parents.items():
            self._add_facts(table, parents)
        hierarchies = (
            LegacyAggregates(legacy, mart.options, hierarchy, self.facts)
            for hierarchy in list_hierarchies(mart.options)
            # RAA's ID_FCR has other keys and measures, so this one is built from the facts.
            if CUSTOMER_CONTACT_FACT not in hierarchy.inputs
        )
        self.aggregates = [entry for entry in hierarchies if entry.totals]
        for aggregates in self.aggregates:
            validation.check_period_keys(aggregates)
        validation.check_sub_hour_length(mart, self.aggregates, self.facts)

    def _add_facts(self, table: Table, parents: tuple[Table, ...]) -> None:
        if self.legacy.find_table(table) is None:
            return
        old_parents = [self.facts[parent.name] for parent in parents if parent.name in self.facts]
        facts = LegacyFacts(self.legacy, table, old_parents)
        if facts.valid_slots.is_empty():
            return
        if parents and not old_parents:
            self.legacy.get_table(parents[0])
            raise MartError(
                f"The Info Mart has rows in {table.name}, and none in {parents[0].name}."
            )
        if TECHNICAL_DESCRIPTOR.key[0] in table.schema:
            self.legacy.get_table(TECHNICAL_DESCRIPTOR)
        self.facts[table.name] = facts

    def build_plan(self, until: int | None) -> ImportedHistory:
        """Plans the import of all that began before `until` and before the current day."""
        mart, now = self.mart, int(time.time())
        today = Calendar.from_options(mart.options).align_to_periods(Window(now, now + 1), "DAY")
        limit = min(until or today.start, today.start)
        roots = (facts for facts in self.facts.values() if facts.root is facts.table)
        cutovers = {facts.table.name: self._find_cutover(facts, limit) for facts in roots}
        windows = {entry: entry.extent.intersect(Window(0, limit)) for entry in self.aggregates}
        windows = {entry: window for entry, window in windows.items() if window.seconds > 0}
        retained = {
            entry: window.intersect(Window(0, self._find_facts_start(entry, window)))
            for entry, window in windows.items()
        }
        for entry, window in retained.items():
            validation.check_divisible(entry, window, limit)
        has_sub_hours = any(
            "SUBHR" in entry.totals and entry.totals["SUBHR"][PERIOD_KEY][0] < window.end
            for entry, window in retained.items()
        )
        plan = ImportedHistory(
            address=self.legacy.address,
            until=until,
            namespace_index=choose_namespace_index(
                mart.lake.take_snapshot(), self.dimensions[RESOURCE]
            ),
            sub_hour_seconds=mart.options.get(SUB_HOUR_SECONDS) if has_sub_hours else 0,
            cutovers={name: cutover for name, cutover in cutovers.items() if cutover},
            memberships={},
            aggregate_windows={entry.hierarchy.stage: window for entry, window in windows.items()},
            retained_windows={
                entry.hierarchy.stage: window
                for entry, window in retained.items()
                if window.seconds > 0
            },
            is_complete=False,
        )
        if not (plan["cutovers"] or plan["aggregate_windows"]):
            raise MartError(
                f"{self.legacy.address} has no facts and no AG2 rows before"
                f" {'--until' if limit == until else 'today'},"
                " or the login lacks the SELECT right on them."
            )
        window = get_history_window(plan)
        plan["memberships"] = {table.name: window.end for table in self.memberships}
        validation.check_calendar(mart, self.legacy, window)
        return plan

    def _find_cutover(self, facts: LegacyFacts, limit: int) -> Cutover | None:
        slots = facts.valid_slots
        if (imported := slots.filter(pl.col("time") < limit)).is_empty():
            return None
        end = min(limit, max(slots["last_start"].fill_null(slots["time"])) + 1)
        # A state is replaced whatever its end, and so is an interaction that cannot be identified.
        is_by_start = facts.table is SM_RES_STATE_FACT or (
            facts.table is INTERACTION_FACT
            and not self.legacy.has_column(INTERACTION_FACT, "MEDIA_SERVER_IXN_GUID")
        )
        recorded_until = OPEN_END_TS if is_by_start else facts.last_timestamp
        return Cutover(imported["time"][0], end, recorded_until)

    def _find_facts_start(self, aggregates: LegacyAggregates, window: Window) -> int:
        """Returns the midnight from which the facts cover every period of `aggregates`."""
        hierarchy = aggregates.hierarchy
        facts = self.facts.get(hierarchy.fact.name)
        # Facts that lack a key would lose the breakdown by it.
        incomplete_keys = [
            name for name in aggregates.key_names if self.list_missing_inputs(hierarchy, [name])
        ]
        if not facts or (incomplete_keys and aggregates.list_used_keys(incomplete_keys)):
            return window.end
        return find_facts_start(aggregates, window)

    def list_missing_inputs(self, hierarchy: Hierarchy, names: Iterable[str]) -> list[str]:
        """Returns the columns that the keys or measures `names` need, and the Info Mart lacks."""
        names, required = set(names), list[tuple[Table, str]]()
        if hierarchy.members:
            required.append((RESOURCE_GROUP_COMBINATION, "GROUP_KEY"))
            names |= {"GROUP_COMBINATION_KEY"} if "GROUP_KEY" in names else set()
        for part in hierarchy.parts:
            expressions = [key.sql for key in part.keys if key.column.name in names]
            if measures := [
                measure.sql for measure in part.primary_measures if measure.name in names
            ]:
                expressions += [*measures, part.slot, part.where or ""]
            joins, terms = part.source.find_dependencies(expressions)
            tables = {part.source.alias: part.fact} | {join.alias: join.table for join in joins}
            sql = " ".join([*expressions, *terms.values(), *(join.on for join in joins)])
            references = (column.split(".") for column in list_columns(sql))
            required += [(tables[alias], name) for alias, name in references if alias in tables]
        return sorted(
            {f"{table.name}.{name}" for table, name in required if self._lacks_column(table, name)}
        )

    def _lacks_column(self, table: Table, name: str) -> bool:
        if table in self.fact_parents:
            is_derived = name in DERIVED_COLUMNS and table.name in self.facts
            return not (
                is_derived or (table.name in self.facts and self.legacy.has_column(table, name))
            )
        return (
            table in list_dimensions(self.mart.options)
            and table not in NUMBERED_DIMENSIONS
            and not any(
                self.legacy.has_column(table, old) for old in (name, name.removesuffix("_CODE"))
            )
        )
