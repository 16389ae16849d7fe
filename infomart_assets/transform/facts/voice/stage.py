"""The stage that rebuilds voice interactions."""

from dataclasses import replace
from functools import partial

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core.time_limits import MAX_CORRECTION_SHIFT
from infomart_assets.transform.dimensions.resource import ResourceKeys
from infomart_assets.transform.facts import interaction_store, retries
from infomart_assets.transform.facts.common import call_times
from infomart_assets.transform.facts.common.call_details import get_lifetime
from infomart_assets.transform.facts.common.rules import Rules
from infomart_assets.transform.facts.link_timeouts import LinkTimeoutPolicy
from infomart_assets.transform.facts.voice import build
from infomart_assets.transform.facts.voice.source_rows import (
    CallRows,
    load_interaction_rows,
)
from resources.transaction import Transaction
from resources.windows import QUARTER_HOUR_SECONDS, Window


def rebuild_window(mart: Mart, transaction: Transaction, window: Window, since: int) -> None:
    rules = Rules.from_options(mart.options)
    rows = load_interaction_rows(transaction, window, since, rules)
    if rows is None:
        return
    from_file = rows.calls["RECORD_DIGEST"].is_not_null().any()
    start_window = get_lifetime(rows.calls).expand_by(
        QUARTER_HOUR_SECONDS + (MAX_CORRECTION_SHIFT if from_file else rules.lookaround_seconds)
    )
    stored = interaction_store.load_stored_facts(
        transaction, rows.calls["CALLID"], start_window, rules.lookaround_seconds
    )
    rows = _repair_times(transaction, rows)
    # Source states are read only if a link could depend on them.
    link_policy = (
        LinkTimeoutPolicy.from_snapshot(transaction, mart.options)
        if len(rows.links)
        else LinkTimeoutPolicy(mart.options)
    )
    facts, waiting_links = build.build_voice_facts(
        rows,
        stored,
        ResourceKeys(transaction, rules.codes),
        partial(transaction.reserve, interaction_store.INTERACTION_IDS),
        partial(transaction.reserve, interaction_store.PART_IDS),
        rules,
        link_policy,
    )
    retries.record_incomplete(
        mart.options, transaction, rows.calls["CALLID"], waiting_links, facts.interactions
    )
    interaction_store.store_facts(mart, transaction, stored, facts)


def _repair_times(transaction: Transaction, rows: CallRows) -> CallRows:
    limit = call_times.MAX_VOICE_GAP_SECONDS
    virtual_queues = rows.virtual_queues.with_columns(CALLID="ORIGCALLID")
    long_ids = pl.concat(
        frame.filter(call_times.is_longer_than(limit)).select("CALLID")
        for frame in (rows.calls.lazy(), rows.parties, virtual_queues)
    )
    suspects = rows.calls.join(long_ids.collect(), "CALLID", "semi")
    history = call_times.get_history_times(rows.history, rows.parties)
    details = [rows.parties, virtual_queues, history] if len(suspects) else []
    repair = call_times.CallTimeRepair(suspects.lazy(), details, limit)
    repair.record_reasons(transaction, rows.calls["CALLID"])
    return replace(
        rows,
        calls=repair.repair_rows(rows.calls.lazy()).collect(),
        parties=repair.repair_rows(rows.parties),
        history=repair.repair_history(rows.history, rows.parties),
        virtual_queues=repair.repair_rows(rows.virtual_queues, "ORIGCALLID"),
    )
