"""The stage that rebuilds the contact attempts of the chains whose rows have changed."""

from functools import partial

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core import outbound as model
from infomart_assets.model.core.dimensions import GROUP, TENANT, UNKNOWN
from infomart_assets.model.core.gidb import G_PARTY
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.outbound import CONTACT_ATTEMPT_FACT, GO_CAMPAIGN, GO_CHAIN
from infomart_assets.runtime.group_combinations import read_combinations, with_combination
from infomart_assets.runtime.imported_history import exclude_superseded
from infomart_assets.runtime.inferred_members import add_placeholders
from infomart_assets.transform.dimensions import date_time
from infomart_assets.transform.dimensions.resource import ResourceKeys
from infomart_assets.transform.facts import contact_attempts, retries
from infomart_assets.transform.facts.common.ids import with_ids
from infomart_assets.transform.facts.common.rules import Rules
from infomart_assets.transform.facts.contact_attempts import CHAIN, ChainRows
from resources.lake import Snapshot
from resources.options import Options
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import (
    ALL_TIME,
    QUARTER_HOUR_SECONDS,
    Window,
    get_affected_windows,
    get_bounding_window,
)

_KEY = "CONTACT_ATTEMPT_FACT_KEY"


def rebuild_window(mart: Mart, transaction: Transaction, window: Window, since: int) -> None:
    if not transaction.list_files(GO_CHAIN):
        return
    rules = Rules.from_options(mart.options)
    chains = _find_changed_chains(
        transaction, mart.options, window, since, rules.lookaround_seconds
    )
    if chains.is_empty():
        return
    search_window = get_bounding_window(chains["CREATED_TS"], chains["TERMINATED_TS"]).expand_by(
        rules.lookaround_seconds
    )
    rows = _load_chain_rows(
        transaction, mart.options, chains, search_window, rules.lookaround_seconds
    )
    valid_chains = retries.discard_orphan_chains(mart.options, transaction, chains, rows.sessions)
    stored = (
        transaction.scan(CONTACT_ATTEMPT_FACT, search_window.expand_by(QUARTER_HOUR_SECONDS))
        .filter(pl.col("CHAIN_GUID").is_in(chains["CHAINGUID"].implode()))
        .collect()
    )
    facts = contact_attempts.build_attempt_facts(rows)
    facts = facts.filter(pl.col("CHAIN_GUID").is_in(valid_chains["CHAINGUID"].implode()))
    facts = _with_keys(transaction, facts, rules)
    facts = exclude_superseded(transaction, CONTACT_ATTEMPT_FACT, facts)
    existing_ids = stored.select("CHAIN_GUID", "CALL_ATTEMPT_ID", _KEY)
    facts = with_ids(facts, _KEY, existing_ids, partial(transaction.reserve, "next-attempt-id"))
    change = transaction.replace(CONTACT_ATTEMPT_FACT, stored, facts)
    date_time.extend_calendars(mart, transaction, *get_affected_windows(change.written["END_TS"]))


def _find_changed_chains(
    snapshot: Snapshot, options: Options, window: Window, since: int, lookaround_seconds: int
) -> pl.DataFrame:
    """Returns the finished chains that have changed rows in `window`."""
    parties = snapshot.scan(G_PARTY, window, since).filter(pl.col("AGENTID") > 0)
    calls = snapshot.scan(model.GOX_CHAIN_CALL, window.expand_by(lookaround_seconds))
    outdated = _find_outdated_attempts(snapshot, options, window, since)
    changed_rows = [
        *(snapshot.scan(table, window, since) for table in model.CHAIN_TABLES),
        calls.join(parties, [SOURCE, "CALLID"], "semi"),
        outdated.lazy(),
    ]
    if not since:
        changed_rows.append(snapshot.scan_overlapping(GO_CHAIN, window))
    search_window = get_bounding_window(pl.Series(window), outdated["START_TS"]).expand_by(
        2 * lookaround_seconds
    )
    return (
        snapshot.scan_overlapping(GO_CHAIN, search_window)
        .drop_nulls("TERMINATED_TS")
        .join(pl.concat(frame.select("CHAINGUID") for frame in changed_rows), "CHAINGUID", "semi")
        .sort(SOURCE)
        .unique("CHAINGUID", keep="first")
        .collect()
    )


def _find_outdated_attempts(
    snapshot: Snapshot, options: Options, window: Window, since: int
) -> pl.DataFrame:
    """Returns the stored attempts that differ from their campaign session's changed row."""
    sessions = snapshot.scan(GO_CAMPAIGN, window, since).collect()
    lifetime = get_bounding_window(
        sessions["CREATED_TS"], sessions["TERMINATED_TS"].fill_null(ALL_TIME.end)
    )
    session_columns = contact_attempts.select_session_columns(sessions)
    stored = snapshot.scan(CONTACT_ATTEMPT_FACT, lifetime.expand_by(QUARTER_HOUR_SECONDS))
    outdated = (
        stored.join(session_columns.lazy(), "CAMPAIGN_SESSION_ID", "semi")
        .join(session_columns.lazy(), session_columns.columns, "anti")
        .select("START_TS", CHAINGUID="CHAIN_GUID")
    )
    if not options.get(model.CAMPAIGN_GROUP_MISSING):
        return outdated.collect()
    # Chains that were discarded because that row was missing have no stored attempts.
    discarded = (
        snapshot.scan(GO_CHAIN, lifetime.expand_by(QUARTER_HOUR_SECONDS))
        .join(sessions.lazy(), "SESSID", "semi")
        .join(stored.select(CHAINGUID="CHAIN_GUID"), "CHAINGUID", "anti")
        .select(START_TS="CREATED_TS", CHAINGUID="CHAINGUID")
    )
    return pl.concat([outdated, discarded]).collect()


def _load_chain_rows(
    snapshot: Snapshot,
    options: Options,
    chains: pl.DataFrame,
    search_window: Window,
    lookaround_seconds: int,
) -> ChainRows:
    lifetimes = chains.lazy().select(*CHAIN, first="CREATED_TS", last="TERMINATED_TS")

    def read_details(table: Table) -> pl.DataFrame:
        assert table.time
        # Whether rows outside the lookaround are read depends on chunk boundaries.
        within = pl.col(table.time).is_between(
            pl.col("first") - lookaround_seconds, pl.col("last") + lookaround_seconds
        )
        rows = snapshot.scan(table, search_window).join(lifetimes, CHAIN).filter(within)
        return rows.collect().sort(table.time, "ID")

    calls = read_details(model.GOX_CHAIN_CALL)
    agents = (
        snapshot.scan(G_PARTY, search_window.expand_by(lookaround_seconds))
        .filter(pl.col("AGENTID") > 0)
        .join(calls.lazy().select(SOURCE, "CALLID", "ADDED_TS"), [SOURCE, "CALLID"])
        .filter((pl.col("CREATED_TS") - pl.col("ADDED_TS")).abs() <= lookaround_seconds)
        .group_by(SOURCE, "CALLID")
        .agg(pl.col("AGENTID").sort_by("CREATED_TS", "ID").first())
    )
    columns = pl.DataFrame(
        list(model.get_record_fields(options).items()),
        {"column": pl.String, "NAME": pl.String},
        orient="row",
    )
    field_ids = snapshot.scan(model.GC_FIELD).select("NAME", FIELDID="ID").unique().collect()
    fields = (
        model.GO_CUSTOM_FIELDS.create_empty()
        if columns.is_empty()
        else read_details(model.GO_CUSTOM_FIELDS)
    )
    return ChainRows(
        chains,
        snapshot.scan_overlapping(GO_CAMPAIGN, search_window).collect().sort(SOURCE),
        read_details(model.GO_CHAINREC_HIST),
        read_details(model.GO_RECORD),
        fields.join(field_ids.join(columns, "NAME"), "FIELDID", maintain_order="left"),
        calls.join(agents.collect(), [SOURCE, "CALLID"], "left", maintain_order="left"),
    )


def _with_keys(transaction: Transaction, facts: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    for table in (TENANT, GROUP, model.CAMPAIGN, model.CALLING_LIST):
        add_placeholders(transaction, table, facts[table.key[0]])
    keys = ResourceKeys(transaction, rules.codes)
    facts = facts.with_columns(
        *(
            pl.when(pl.col(table.key).is_in(list(names))).then(table.key[0]).otherwise(UNKNOWN)
            for table, names in model.ENUMERATIONS.items()
        ),
        RESOURCE_KEY=keys.resolve_agent_keys(facts, pl.col("AGENTID"), pl.col("TENANT_KEY")),
    )
    return with_combination(facts, read_combinations(transaction))
