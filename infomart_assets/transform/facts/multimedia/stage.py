"""Rebuilds multimedia interactions, and keeps the durations of open ones counting."""

from dataclasses import replace
from functools import partial

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core.facts import INTERACTION_FACT
from infomart_assets.model.core.multimedia import STG_OPEN_DURATIONS
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.watermarks import read_watermarks
from infomart_assets.transform.facts import interaction_store, retries
from infomart_assets.transform.facts.common import (
    call_times,
    handling_segments,
    wrap_ups,
)
from infomart_assets.transform.facts.common.call_details import (
    build_virtual_queue_entries,
    collect_call_details,
    get_lifetime,
)
from infomart_assets.transform.facts.multimedia import (
    anomalies,
    build,
    calls,
    keys,
    legs,
    mediation_segments,
    open_facts,
    parties,
)
from infomart_assets.transform.facts.multimedia.rules import MediaRules
from infomart_assets.transform.facts.multimedia.source_rows import ThreadRows, load_thread_rows
from resources.transaction import Transaction
from resources.windows import QUARTER_HOUR_SECONDS, Window, get_bounding_window


def rebuild_window(mart: Mart, transaction: Transaction, window: Window, since: int) -> None:
    rules = MediaRules.from_options(mart.options)
    rows = load_thread_rows(transaction, window, since, rules)
    if rows is None:
        return
    source_starts = pl.concat([rows.calls["CREATED_TS"], rows.parties["CREATED_TS"]])
    rows, source_watermarks = _repair_times(transaction, rows), read_watermarks(transaction)
    all_calls = keys.with_kinds(
        transaction, calls.group_calls(rows, source_watermarks, rules), mart.options
    )
    all_calls, rows = anomalies.apply_policies(all_calls, rows, mart.options)
    all_parties, state_intervals = parties.build_parties(all_calls, rows, rules)
    all_parties, resource_keys = keys.with_resources(transaction, all_parties, rules)
    all_legs = legs.build_legs(all_parties, all_calls, rules)
    virtual_queues = calls.assign_first_source(rows.virtual_queues, "ORIGCALLID", all_calls)
    user_data = calls.assign_first_source(rows.user_data, "CALLID", all_calls)
    queue_entries = build_virtual_queue_entries(
        virtual_queues, all_calls, resource_keys, rules.voice
    )
    # An interaction may be stored with a later start, from before its earlier rows arrived.
    start_window = get_bounding_window(all_calls["call_start"], source_starts).expand_by(
        QUARTER_HOUR_SECONDS + rules.voice.lookaround_seconds
    )
    stored = interaction_store.load_stored_facts(
        transaction, all_calls["CALLID"], start_window, rules.voice.lookaround_seconds
    )
    # ICON keeps no wrap-up for these media, but other platforms' files do.
    from_files = rows.calls.drop_nulls("RECORD_DIGEST")
    wraps = wrap_ups.read_wrap_ups(
        transaction,
        get_lifetime(from_files).expand_by(rules.voice.lookaround_seconds),
        rules.voice,
        False,
    )
    facts = build.build_multimedia_facts(
        all_calls,
        all_legs,
        handling_segments.build_handling_segments(
            all_legs, all_legs, state_intervals, wraps, rules.voice
        ),
        mediation_segments.build_mediation_segments(all_legs, queue_entries, rules),
        collect_call_details(user_data, "CALLID", "ADDED_TS", all_calls, rules.voice),
        stored,
        partial(transaction.reserve, interaction_store.INTERACTION_IDS),
        partial(transaction.reserve, interaction_store.PART_IDS),
    )
    retries.record_discards(mart.options, transaction, all_calls["CALLID"], facts.interactions)
    earlier_ids = stored[INTERACTION_FACT]["INTERACTION_ID"]
    finalize = partial(
        open_facts.truncate_open_facts, transaction, source_watermarks, earlier_ids, facts
    )
    interaction_store.store_facts(mart, transaction, stored, facts, finalize)


def _repair_times(transaction: Transaction, rows: ThreadRows) -> ThreadRows:
    call_rows, party_rows = rows.calls.lazy(), rows.parties.lazy()
    repair = call_times.CallTimeRepair(
        call_rows, [party_rows], call_times.MAX_MULTIMEDIA_GAP_SECONDS
    )
    repair.record_reasons(transaction, rows.calls["CALLID"])
    return replace(
        rows,
        calls=repair.repair_rows(call_rows).collect(),
        parties=repair.repair_rows(party_rows).collect(),
        history=repair.repair_history(rows.history.lazy(), party_rows).collect(),
        virtual_queues=repair.repair_rows(rows.virtual_queues.lazy(), "ORIGCALLID").collect(),
    )


def advance_open_facts(job: JobRun) -> None:
    if job.mart.lake.take_snapshot().list_files(STG_OPEN_DURATIONS):
        job.transact(
            lambda transaction: open_facts.advance_open_durations(
                job.mart, transaction, read_watermarks(transaction)
            )
        )
