"""Builds CONTACT_ATTEMPT_FACT rows from the dialler's finished chains."""

from dataclasses import dataclass

import polars as pl

from infomart_assets.model.core.dimensions import UNKNOWN
from infomart_assets.model.core.expressions import build_time_columns, is_run_end, left_join_ordered
from infomart_assets.model.core.fixed_rows import VOICE
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.outbound import CONTACT_ATTEMPT_FACT
from infomart_assets.model.core.outbound_codes import NO_AGENT_WAS_FREE

CHAIN = [SOURCE, "CHAINGUID"]
_RECORD = [*CHAIN, "RECORDHANDLE"]
_ATTEMPT = [*CHAIN, "CALLATTID"]


@dataclass(frozen=True)
class ChainRows:
    """Finished chains, and their rows of the other GIDB tables in order of time."""

    chains: pl.DataFrame
    sessions: pl.DataFrame
    history: pl.DataFrame
    records: pl.DataFrame
    fields: pl.DataFrame
    """With the `column` that each fills."""
    calls: pl.DataFrame
    """With the AGENTID of the first agent on each."""


def select_session_columns(sessions: pl.DataFrame) -> pl.DataFrame:
    """Returns the columns that attempts inherit from their campaign session."""
    return sessions.select(
        CAMPAIGN_SESSION_ID="SESSID",
        DIALING_MODE_KEY=pl.col("DIALMODE").fill_null(UNKNOWN),
        TENANT_KEY=pl.col("TENANTID").fill_null(UNKNOWN),
    ).unique("CAMPAIGN_SESSION_ID", keep="first")


def build_attempt_facts(rows: ChainRows) -> pl.DataFrame:
    """Returns the facts without ids, and with AGENTID instead of resource keys."""
    chains = rows.chains.select(
        *CHAIN,
        CHAIN_GUID="CHAINGUID",
        CAMPAIGN_SESSION_ID="SESSID",
        CAMPAIGN_KEY="CAMPAIGNID",
        GROUP_KEY="GROUPID",
        CALLING_LIST_KEY="CALLINGLISTID",
        CHAIN_ID="CHAINID",
        chain_result="CALLRESULT",
    )
    records = rows.records.unique(_RECORD, keep="last").select(
        *_RECORD,
        RECORD_ID="RECORDID",
        CHAIN_N="CHAINN",
        CONTACT_INFO="CONTACTINFO",
        CONTACT_INFO_TYPE_KEY="CONTACTINFOTYPE",
        RECORD_TYPE_KEY="TYPE",
        RECORD_STATUS_KEY="STATUS",
        tried="ATTEMPTS",
    )
    calls = rows.calls.group_by(_ATTEMPT).agg(
        pl.first("CALLID"), pl.col("AGENTID").drop_nulls().first()
    )
    facts = _find_attempts(rows).sort(*CHAIN, "start", "end", "CALLATTID")
    facts = left_join_ordered(left_join_ordered(facts, chains, CHAIN), records, _RECORD)
    facts = left_join_ordered(facts, select_session_columns(rows.sessions), "CAMPAIGN_SESSION_ID")
    facts = facts.join(calls, _ATTEMPT, "left", nulls_equal=True, maintain_order="left")
    for (column,), values in rows.fields.partition_by("column", as_dict=True).items():
        value = pl.col("VALUE").cast(CONTACT_ATTEMPT_FACT.schema[column], strict=False)
        latest = values.unique(_RECORD, keep="last").select(*_RECORD, value.alias(column))
        facts = left_join_ordered(facts, latest, _RECORD)
    result = pl.col("CALLRESULT").fill_null(pl.when(is_run_end(*CHAIN)).then("chain_result"))
    later_attempts = pl.int_range(pl.len()).reverse().over(_RECORD)
    return facts.with_columns(
        pl.col("TENANT_KEY").fill_null(UNKNOWN),
        **build_time_columns(pl.col("start"), pl.max_horizontal("start", "end")),
        MEDIA_TYPE_KEY=VOICE,
        CALL_ATTEMPT_ID=pl.coalesce("CALLATTID", "CHAINGUID"),
        CALL_RESULT_KEY=result,
        ATTEMPT_ORDINAL=(pl.col("tried") - later_attempts).clip(1),
        CONTACT_COMPLETE_FLAG=is_run_end(*CHAIN),
        OVERDIAL_FLAG=result.is_in(NO_AGENT_WAS_FREE) & pl.col("AGENTID").is_null(),
    )


def _find_attempts(rows: ChainRows) -> pl.DataFrame:
    """Returns the attempts in the history, and one for each chain with a result but no history."""
    recorded_attempts = (
        rows.history.drop_nulls("CALLATTID")
        .group_by(_ATTEMPT)
        .agg(
            pl.col("RECORDHANDLE", "CALLRESULT").drop_nulls().last(),
            start=pl.min("ADDED_TS"),
            end=pl.max("ADDED_TS"),
        )
    )
    implied_attempts = (
        rows.chains.drop_nulls("CALLRESULT")
        .join(recorded_attempts, CHAIN, "anti")
        .select(*CHAIN, start="CREATED_TS", end="TERMINATED_TS")
        .join(rows.records.unique(CHAIN, keep="first").select(_RECORD), CHAIN, "left")
        .join(rows.calls.unique(CHAIN, keep="first").select(_ATTEMPT), CHAIN, "left")
    )
    return pl.concat([recorded_attempts, implied_attempts], how="diagonal")
