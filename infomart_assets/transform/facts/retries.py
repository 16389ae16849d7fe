"""Records deferred and discarded interactions, and enqueues their retries."""

import polars as pl

from infomart_assets.model.core import gidb, quality
from infomart_assets.model.core.facts import INTERACTION_FACT, INTERACTIONS
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.outbound import CAMPAIGN_GROUP_MISSING, GO_CHAIN
from infomart_assets.model.core.quality import WAITING
from infomart_assets.runtime.time_corrections import replace_discards
from infomart_assets.transform.facts.common.anomalies import REASONS
from infomart_assets.transform.facts.link_timeouts import LinkTimeoutPolicy
from resources.errors import MartError
from resources.options import Options
from resources.state import StateKey
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import get_affected_windows

_LOCATIONS_STATE = StateKey[list[str]]("remote-locations", [])
_NO_SESSION = "Exception campaign-group-missing: the chain's campaign session is unknown"
_NO_SESSION_CODE = 13


def record_incomplete(
    options: Options,
    transaction: Transaction,
    call_ids: pl.Series,
    waiting_links: pl.DataFrame,
    interactions: pl.DataFrame,
) -> None:
    """Replaces the STG_MERGE_WAITING and STG_TRANSFORM_DISCARDS rows of `call_ids`."""
    if not waiting_links.is_empty() or transaction.list_files(WAITING):
        stored = (
            transaction.scan(WAITING).filter(pl.col("CALLID").is_in(call_ids.implode())).collect()
        )
        transaction.replace(WAITING, stored, waiting_links)
    record_discards(options, transaction, call_ids, interactions)


def record_discards(
    options: Options, transaction: Transaction, call_ids: pl.Series, interactions: pl.DataFrame
) -> None:
    discarded = interactions.filter("discarded").select(
        SOURCE,
        "INTERACTION_ID",
        GUID="MEDIA_SERVER_IXN_GUID",
        CODE="STATUS",
        REASON=pl.col("STATUS").replace_strict(REASONS, return_dtype=pl.String),
    )
    _log_discards(options, transaction, gidb.G_CALL, call_ids, discarded)


def discard_orphan_chains(
    options: Options, transaction: Transaction, chains: pl.DataFrame, sessions: pl.DataFrame
) -> pl.DataFrame:
    """Returns `chains` without those that the policy discards for a missing campaign session."""
    orphans = chains.clear()
    if options.get(CAMPAIGN_GROUP_MISSING):
        orphans = chains.join(sessions, "SESSID", "anti").sort("CREATED_TS", "CHAINGUID")
    if not orphans.is_empty() and quality.is_fatal(options, _NO_SESSION):
        chain, session = orphans.select("CHAINGUID", "SESSID").row(0)
        raise MartError(
            f"The outbound chain {chain} names the campaign session {session}, which GO_CAMPAIGN"
            f" lacks. Run again once that row has come, or change {quality.ON_EXCEPTION}."
        )
    discarded = orphans.select(
        SOURCE, GUID="CHAINGUID", CODE=_NO_SESSION_CODE, REASON=pl.lit(_NO_SESSION)
    )
    _log_discards(options, transaction, GO_CHAIN, chains["CHAINGUID"], discarded)
    return chains.filter(~pl.col("CHAINGUID").is_in(orphans["CHAINGUID"].implode()))


def _log_discards(
    options: Options,
    transaction: Transaction,
    table: Table,
    rebuilt_ids: pl.Series,
    rows: pl.DataFrame,
) -> None:
    """Replaces the STG_TRANSFORM_DISCARDS rows of the calls or chains in `rebuilt_ids`."""
    if options.get(quality.ON_EXCEPTION) != "log_db_resume":
        rows = rows.clear()
    replace_discards(transaction, table, rebuilt_ids, rows)


def enqueue_retries(options: Options, transaction: Transaction) -> None:
    """Enqueues interactions whose link wait has ended or whose remote locations have changed."""
    waiting = transaction.scan(WAITING).collect()
    if not waiting.is_empty():
        due = waiting.filter(~LinkTimeoutPolicy.from_snapshot(transaction, options).is_waiting())
        transaction.enqueue_work(INTERACTIONS, get_affected_windows(due["START_TS"]))
    location_rows = transaction.scan(quality.REMOTE_LOCATIONS).select("REMOTELOCATION").collect()
    locations = sorted(location_rows.to_series())
    if transaction.get_state(_LOCATIONS_STATE) != locations:
        transaction.set_state(_LOCATIONS_STATE, locations)
        faulty = transaction.scan(INTERACTION_FACT).filter(pl.col("STATUS") != 0)
        transaction.enqueue_work(
            INTERACTIONS, get_affected_windows(faulty.select("START_TS").collect().to_series())
        )
