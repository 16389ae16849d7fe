"""The iWD Prune job, which is the only code that writes to a source database."""

import polars as pl
import sqlalchemy as sa

from infomart_assets.extract.iwd.server_rows import parse_log_events
from infomart_assets.extract.iwd.servers import (
    EVENT_LOG,
    INTERACTIONS,
    Server,
    map_event_log,
    map_live_tasks,
)
from infomart_assets.mart import Mart
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.iwd.fields import EVENTS, EXPIRED
from resources.errors import SourceError, get_error_summary
from resources.urls import split_schema
from resources.windows import get_bounding_window

_READ_BATCH_ROWS, _DELETE_BATCH_ROWS = 100_000, 500


def prune_event_log(mart: Mart, server: Server, dry_run: bool) -> int:
    """Deletes the events that the mart has committed, of tasks that are no longer on `server`."""
    pruned_count = 0
    with (
        server.open_database(EVENT_LOG) as database,
        server.open_database(INTERACTIONS) as interactions,
    ):
        log, live = map_event_log(mart, database), map_live_tasks(mart, interactions)
        event_id = log.columns["event-id"]
        query = base_query = log.select("event-id", "id", "event", "time").order_by(event_id)
        while len(rows := log.read(query.limit(_READ_BATCH_ROWS), _READ_BATCH_ROWS)):
            events = parse_log_events(rows, mart.options)
            # Read after the events, so that a task that was just created is not considered gone.
            live_ids = live.read(live.select("id"), _READ_BATCH_ROWS).select(INTERACTION_ID="id")
            prunable = _select_committed_events(
                mart, server, events.join(live_ids, "INTERACTION_ID", "anti")
            )
            if not dry_run:
                _delete_events(server, log.table, event_id, log.columns["id"], prunable)
            pruned_count += len(prunable)
            query = base_query.where(event_id > events["SOURCE_EVENT_ID"][-1])
    return pruned_count


def _select_committed_events(mart: Mart, server: Server, events: pl.DataFrame) -> pl.DataFrame:
    snapshot, in_source = mart.lake.take_snapshot(), pl.col(SOURCE) == server.source.key
    identity = ("SOURCE_EVENT_ID", "INTERACTION_ID", "EVENT_TS")
    stored = snapshot.scan(EVENTS, get_bounding_window(events["EVENT_TS"])).filter(in_source)
    logged = events.lazy().select(identity)
    expired = logged.join(snapshot.scan(EXPIRED).filter(in_source), "INTERACTION_ID")
    expired_events = expired.filter(pl.col("EVENT_TS") <= pl.col("EXPIRED_TS")).select(identity)
    return pl.concat([logged.join(stored, identity, "semi"), expired_events]).collect()


def _delete_events(
    server: Server,
    table: sa.Table,
    event_id: sa.Column[int],
    task_id: sa.Column[str],
    events: pl.DataFrame,
) -> None:
    url, _ = split_schema(server.urls[EVENT_LOG])
    try:
        with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
            for batch in events.iter_slices(_DELETE_BATCH_ROWS):
                is_event = event_id.in_(batch["SOURCE_EVENT_ID"].to_list())
                is_task = sa.cast(task_id, sa.String(255)).in_(
                    batch["INTERACTION_ID"].unique().to_list()
                )
                connection.execute(table.delete().where(is_event, is_task))
                connection.commit()
    except sa.exc.SQLAlchemyError as error:
        cause = get_error_summary(error).replace(url.password or "\0", "***")
        raise SourceError(f"Source {server.source.name} cannot be pruned: {cause}") from None
