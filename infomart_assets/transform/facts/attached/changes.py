"""Reads the user data changes of rebuilt interactions from every table that stores them."""

from collections.abc import Collection

import polars as pl

from infomart_assets.model.core import settings
from infomart_assets.model.core.expressions import left_join_ordered
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.user_data import (
    CALL_VALUES,
    G_CALL_USERDATA,
    G_SECURE_USERDATA_HISTORY,
    STG_USER_EVENTS,
    USER_EVENT_TIMEOUT,
)
from infomart_assets.transform.facts.common.interaction_facts import InteractionFacts
from resources.lake import Snapshot
from resources.options import Options
from resources.table import Table
from resources.windows import get_bounding_window

_CHANGE = ("ixn", "call", "CALLID", "PARTYID", "ID", "KEYNAME", "VALUE", "ADDED_TS")
_CALL_END = pl.col("call_end").fill_null(OPEN_END_TS)


def read_call_rows(
    snapshot: Snapshot, table: Table, facts: InteractionFacts, options: Options
) -> pl.DataFrame:
    """Returns the rows of `table` for `facts.calls`, with their `call`, `ixn` and `call_end`."""
    assert table.time
    lookaround_seconds = options.get(settings.MAX_CALL_DURATION)
    calls = facts.calls.select(SOURCE, "CALLID", "call", "ixn", "call_start", _CALL_END)
    search_window = get_bounding_window(calls["call_start"], calls["call_end"]).expand_by(
        lookaround_seconds
    )
    if not snapshot.list_files(table, search_window):
        return pl.concat(
            [table.create_empty().drop(SOURCE, "CALLID"), calls.clear()], how="horizontal"
        )
    is_in_lookaround = pl.col(table.time).is_between(
        pl.col("call_start") - lookaround_seconds, _CALL_END + lookaround_seconds
    )
    rows = snapshot.scan(table, search_window).join(calls.lazy(), [SOURCE, "CALLID"])
    return rows.filter(is_in_lookaround).collect()


def with_party(rows: pl.DataFrame, facts: InteractionFacts, **columns: str) -> pl.DataFrame:
    """Adds `columns` (new name to party column) from the party that each row references."""
    on = ["CALLID", "PARTYID"]
    parties = facts.parties.select(*on, **columns).join(rows.drop_nulls("PARTYID"), on, "semi")
    return left_join_ordered(rows, parties.unique(on), on)


def read_changes(
    snapshot: Snapshot, facts: InteractionFacts, options: Options, keys: Collection[str]
) -> pl.DataFrame:
    """Returns the sorted changes of `keys`, with the columns that the propagation rules read."""
    secure = read_call_rows(snapshot, G_SECURE_USERDATA_HISTORY, facts, options)
    events = read_call_rows(snapshot, STG_USER_EVENTS, facts, options).filter(
        pl.col("ADDED_TS") <= _CALL_END + options.get(USER_EVENT_TIMEOUT)
    )
    codes, histories = Codes.from_options(options), [facts.user_data, secure]
    if not (call_values := read_call_rows(snapshot, G_CALL_USERDATA, facts, options)).is_empty():
        histories.append(_derive_initial_values(call_values, histories, codes))
    return sort_changes(facts, histories, events, codes, keys)


def _derive_initial_values(
    call_values: pl.DataFrame, histories: list[pl.DataFrame], codes: Codes
) -> pl.DataFrame:
    """Returns G_CALL_USERDATA values of keys without history, dated at the call's start."""
    recorded_keys = pl.concat(rows.select("ixn", "KEYNAME") for rows in histories)
    index = ["ixn", "call", "CALLID", "ID", "call_start"]
    return (
        call_values.select(*index, **{key: column for column, key in CALL_VALUES.items()})
        .unpivot(index=index, variable_name="KEYNAME", value_name="VALUE")
        .filter(pl.col("VALUE") != "")
        .join(recorded_keys, ["ixn", "KEYNAME"], "anti")
        .with_columns(
            ADDED_TS="call_start", CHANGETYPE=codes.user_data_final[0], PARTYID=None, CSEQ=None
        )
    )


def sort_changes(
    facts: InteractionFacts,
    histories: list[pl.DataFrame],
    events: pl.DataFrame,
    codes: Codes,
    keys: Collection[str],
) -> pl.DataFrame:
    kind, time = pl.col("CHANGETYPE"), pl.col("ADDED_TS")
    parts = [
        *(rows.select(*_CHANGE, "CSEQ", "CHANGETYPE", is_event=False) for rows in histories),
        events.select(*_CHANGE, is_event=True),
    ]
    rows = pl.concat(parts, how="diagonal_relaxed").filter(pl.col("KEYNAME").is_in(list(keys)))
    is_final = kind.is_in(codes.user_data_final).fill_null(False)
    if rows.select(is_final.any()).item():
        # A final value is recorded at the call's end, just after its last resource has left.
        ends = facts.resources.group_by("ixn").agg(last_exit=pl.max("end"))
        rows = left_join_ordered(rows, ends, "ixn").with_columns(
            ADDED_TS=pl.when(is_final).then(pl.min_horizontal(time, "last_exit")).otherwise(time),
            CSEQ=pl.when(~is_final).then("CSEQ"),
        )
    consultations = facts.calls.filter(pl.col("CALLTYPE").is_in(codes.call_consult))["call"]
    is_deleted = kind.is_in(codes.user_data_deleted).fill_null(False)
    return (
        with_party(rows, facts, changer="leg", changer_end="end")
        .sort("ADDED_TS", "CSEQ", "is_event", "ID", "call", nulls_last=True, maintain_order=True)
        .select(
            "ixn",
            "KEYNAME",
            "ADDED_TS",
            "CSEQ",
            "changer",
            VALUE=pl.when(~is_deleted & (pl.col("VALUE") != "")).then("VALUE"),
            changed_call="call",
            ordered_in="CALLID",
            in_consultation=pl.col("call").is_in(consultations.implode()),
            after_leaving=pl.col("is_event") & (time > pl.col("changer_end")).fill_null(False),
            is_final=is_final,
        )
    )
