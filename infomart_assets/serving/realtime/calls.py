"""Buffers the GIDB rows of active and recently ended calls, and builds their partial facts."""

import polars as pl

from infomart_assets.model.catalog.catalog import OPTIONS
from infomart_assets.model.core import facts
from infomart_assets.model.core.gidb import (
    G_AGENT_STATE_HISTORY,
    G_CALL,
    G_IS_LINK,
    G_LOGIN_SESSION,
    G_PARTY,
    G_PARTY_HISTORY,
    G_USERDATA_HISTORY,
    G_VIRTUAL_QUEUE,
)
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.ucce.realtime_options import STUCK_AFTER
from infomart_assets.model.ucce.realtime_periods import RETENTION_SECONDS
from infomart_assets.serving.realtime.feeds.feed import Rows
from infomart_assets.transform.facts.common import wrap_ups
from infomart_assets.transform.facts.common.call_details import KeyResolver
from infomart_assets.transform.facts.common.interaction_facts import InteractionFacts
from infomart_assets.transform.facts.common.rules import Rules
from infomart_assets.transform.facts.link_timeouts import LinkTimeoutPolicy
from infomart_assets.transform.facts.voice import build
from infomart_assets.transform.facts.voice.source_rows import RELATED, UNUSED, CallRows
from resources.options import Options
from resources.table import Table
from resources.windows import ALL_TIME, DAY

_ID_COLUMNS = {
    G_CALL: "CALLID",
    G_PARTY: "CALLID",
    G_VIRTUAL_QUEUE: "ORIGCALLID",
    G_IS_LINK: "CALLID",
    G_USERDATA_HISTORY: "CALLID",
    G_PARTY_HISTORY: "PARTYID",
}
TABLES = (*_ID_COLUMNS, G_AGENT_STATE_HISTORY)
_SESSION = "LOGINSESSIONID"
_DEVICE = (SOURCE, _SESSION, "ENDPOINTID")
_NO_FACTS = {
    table: table.create_empty()
    for table in (
        facts.INTERACTION_FACT,
        facts.INTERACTION_RESOURCE_FACT,
        facts.MEDIATION_SEGMENT_FACT,
    )
}
_NO_WAIT_POLICY = LinkTimeoutPolicy(Options(OPTIONS, {}), max_watermark=ALL_TIME.end)
"""No call waits for another site, and none is discarded for rows that may still arrive."""


def _is_in(column: str, values: pl.Series) -> pl.Expr:
    return pl.col(column).is_in(values.implode()).fill_null(False)


def _select_latest_copies(
    calls: pl.DataFrame, parties: pl.DataFrame, history: pl.DataFrame
) -> pl.DataFrame:
    """Keeps the most complete copy of each call, since a redundant IDB may have stopped early."""
    changes = parties.select(SOURCE, "PARTYID", "CALLID").join(history, [SOURCE, "PARTYID"])
    latest = changes.group_by(SOURCE, "CALLID").agg(latest=pl.max("ADDED_TS"))
    last_change_ts = pl.when(pl.col("TERMINATED_TS").is_null()).then(pl.col("latest").fill_null(0))
    best_first = calls.join(latest, [SOURCE, "CALLID"], "left").sort(
        -last_change_ts, "CREATED_TS", SOURCE
    )
    return best_first.unique("CALLID", keep="first").drop("latest")


class RecentCalls:
    """An append-only buffer in which the last row of a key wins, until `evict_expired` runs."""

    def __init__(self, options: Options) -> None:
        self._rules, self._stuck_timeout = Rules.from_options(options), options.get(STUCK_AFTER)
        self._is_voice = pl.col("MEDIATYPE").is_in(self._rules.codes.media_voice).fill_null(True)
        self._rows = {
            table: self._add_received_ts(table.create_empty(), 0) for table in _ID_COLUMNS
        }
        self._states = wrap_ups.mark_wrap_up_rows(
            G_AGENT_STATE_HISTORY.create_empty().lazy(), self._rules
        )
        """Each device's state rows, from its last state that is not a wrap-up."""
        self._wrap_ups = self._add_received_ts(wrap_ups.build_wrap_up_intervals(self._states), 0)
        self._expiry_times = pl.DataFrame(schema={"CALLID": pl.String, "due": pl.Int64})
        self._dirty_call_ids: list[pl.Series] = []

    @staticmethod
    def _add_received_ts(rows: pl.DataFrame, received_ts: int) -> pl.DataFrame:
        return rows.drop(UNUSED, strict=False).with_columns(heard=pl.lit(received_ts, pl.Int64))

    def filter_untracked(self, calls: pl.DataFrame) -> pl.DataFrame:
        """Returns the voice calls in `calls` that are not in the buffer."""
        return calls.filter(self._is_voice, ~_is_in("CALLID", self._expiry_times["CALLID"]))

    def add_rows(self, rows: Rows, received_ts: int, is_complete: bool) -> None:
        if is_complete and G_CALL in rows:
            ids = rows[G_CALL]["CALLID"]
            parties = self._rows[G_PARTY].filter(_is_in("CALLID", ids))["PARTYID"]
            for table, column in _ID_COLUMNS.items():
                is_replaced = _is_in(column, parties if column == "PARTYID" else ids)
                self._rows[table] = self._rows[table].filter(~is_replaced)
        predicates = {
            G_CALL: self._is_voice,
            G_USERDATA_HISTORY: pl.col("KEYNAME") == "IPurpose",
        }
        for table, column in _ID_COLUMNS.items():
            if table in rows and len(new := rows[table].filter(predicates.get(table, True))):
                self._rows[table] = self._rows[table].vstack(
                    self._add_received_ts(new, received_ts)
                )
                ids = new[column]
                if column == "PARTYID":
                    ids = self._rows[G_PARTY].filter(_is_in(column, ids))["CALLID"]
                self._dirty_call_ids.append(ids)
        self._add_states(rows, received_ts)

    def _add_states(self, rows: Rows, received_ts: int) -> None:
        history = rows.get(G_AGENT_STATE_HISTORY, G_AGENT_STATE_HISTORY.create_empty())
        new = wrap_ups.mark_wrap_up_rows(history.lazy(), self._rules)
        logouts = rows.get(G_LOGIN_SESSION, G_LOGIN_SESSION.create_empty()).drop_nulls(
            "TERMINATED_TS"
        )
        if new.is_empty() and logouts.is_empty():
            return
        is_affected = _is_in(_SESSION, pl.concat([new[_SESSION], logouts[_SESSION]]))
        states = pl.concat([self._states.filter(is_affected), new]).sort("ADDED_TS", "SEQ", "ID")
        # A wrap-up ends with its login session, even if the history has no row for the logout.
        ends = logouts.select(SOURCE, _SESSION, logout="TERMINATED_TS").unique([SOURCE, _SESSION])
        wraps = wrap_ups.build_wrap_up_intervals(states).join(ends, [SOURCE, _SESSION], "left")
        wraps = wraps.with_columns(wrap_end=pl.min_horizontal("wrap_end", "logout")).drop("logout")
        run_id = (~pl.col("wraps")).cum_sum()
        tails = states.filter((run_id == run_id.max()).over(_DEVICE))
        tails = tails.join(ends, [SOURCE, _SESSION], "anti")
        self._states = pl.concat([self._states.filter(~is_affected), tails], rechunk=True)
        if len(wraps):
            self._wrap_ups = self._wrap_ups.vstack(self._add_received_ts(wraps, received_ts))
            parties = self._filter_matching(self._rows[G_PARTY], wraps)
            owners = wrap_ups.with_parties(wraps.lazy(), parties.lazy(), self._rules)
            self._dirty_call_ids.append(owners.select("CALLID").collect().to_series())

    @staticmethod
    def _filter_matching(rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
        """Returns the `rows` that share a party or a device with `others`."""
        return rows.filter(
            _is_in("PARTYID", others["PARTYID"]) | _is_in("ENDPOINTID", others["ENDPOINTID"])
        )

    def rebuild(self, keys: KeyResolver, received_ts: int, now: int) -> InteractionFacts | None:
        """Returns the facts of the interactions that changed since the last call, if any."""
        dirty_ids, self._dirty_call_ids = self._dirty_call_ids, []
        if not dirty_ids or (calls := self._find_related_calls(pl.concat(dirty_ids))).is_empty():
            return None
        horizon = now + 2 * DAY
        details = {
            table: self._get_rows(table, calls["CALLID"])
            for table in (G_PARTY, G_VIRTUAL_QUEUE, G_USERDATA_HISTORY, G_IS_LINK)
        }
        history = self._get_rows(G_PARTY_HISTORY, details[G_PARTY]["PARTYID"])
        if not calls["CALLID"].is_unique().all():
            calls = _select_latest_copies(calls, details[G_PARTY], history)
        wraps = self._filter_matching(self._wrap_ups, details[G_PARTY])
        wraps = wraps.unique([*_DEVICE, "PARTYID", "wrap_start"], keep="last").drop(
            _SESSION, "heard"
        )
        rows = CallRows(
            calls.with_columns(pl.col("TERMINATED_TS").fill_null(horizon)),
            details[G_PARTY].lazy(),
            history.lazy(),
            details[G_VIRTUAL_QUEUE].lazy(),
            details[G_USERDATA_HISTORY].lazy(),
            wraps.with_columns(pl.col("wrap_end").fill_null(horizon), wrap_up=pl.row_index()),
            details[G_IS_LINK],
        )
        call_facts, _ = build.build_voice_facts(
            rows, _NO_FACTS, keys, lambda _: 1, lambda _: 1, self._rules, _NO_WAIT_POLICY
        )
        end = pl.col("END_TS").clip(received_ts, received_ts + self._stuck_timeout)
        due = call_facts.calls.select("ixn", "CALLID").join(
            call_facts.interactions.select("ixn", due=end + RETENTION_SECONDS), "ixn"
        )
        others = self._expiry_times.filter(~_is_in("CALLID", due["CALLID"]))
        self._expiry_times = pl.concat([others, due.drop("ixn")], rechunk=True)
        return call_facts

    def _get_rows(self, table: Table, ids: pl.Series) -> pl.DataFrame:
        rows = self._rows[table].filter(_is_in(_ID_COLUMNS[table], ids))
        return rows.unique(table.key, keep="last").drop("heard")

    def _find_related_calls(self, ids: pl.Series) -> pl.DataFrame:
        """Returns the calls in `ids`, and all calls that are transitively linked to them."""
        all_calls, links = self._rows[G_CALL], self._rows[G_IS_LINK]
        related, previous_count = all_calls.filter(_is_in("CALLID", ids)), 0
        while len(related) > previous_count:
            link_ids = links.filter(_is_in("CALLID", related["CALLID"]))["LINKID"]
            linked = links.filter(_is_in("LINKID", link_ids))["CALLID"]
            ids = pl.concat([*related.select(RELATED), linked]).drop_nulls()
            is_linked = (_is_in(column, ids) for column in RELATED)
            same_record = _is_in("ROOTIRID", related["ROOTIRID"].drop_nulls())
            related, previous_count = (
                all_calls.filter(pl.any_horizontal(*is_linked, same_record)),
                len(related),
            )
        return related.unique(G_CALL.key, keep="last").drop("heard")

    def evict_expired(self, watermark: int) -> pl.Series:
        """Removes the ended or silent calls that expired before `watermark`. Returns their ids."""
        expired_ids = self._expiry_times.filter(pl.col("due") < watermark)["CALLID"]
        self._expiry_times = self._expiry_times.filter(pl.col("due") >= watermark)
        # A row may come before the call that it belongs to.
        is_fresh = pl.col("heard") >= watermark - RETENTION_SECONDS
        for table, column in _ID_COLUMNS.items():
            kept = self._rows[G_PARTY] if column == "PARTYID" else self._expiry_times
            is_referenced = _is_in(column, kept["PARTYID" if column == "PARTYID" else "CALLID"])
            self._rows[table] = self._rows[table].filter(is_fresh | is_referenced).rechunk()
        parties = self._rows[G_PARTY]
        is_owned = _is_in("PARTYID", parties["PARTYID"]) | (
            pl.col("PARTYID").is_null()
            & _is_in("ENDPOINTID", parties["ENDPOINTID"])
            & (pl.col("heard") >= watermark - self._stuck_timeout)
        )
        self._wrap_ups = self._wrap_ups.filter(is_fresh | is_owned).rechunk()
        self._states = self._states.filter(pl.col("ADDED_TS") >= watermark - self._stuck_timeout)
        return expired_ids
