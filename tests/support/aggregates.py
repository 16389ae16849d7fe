"""Small marts for aggregation tests, and a compact notation for expected measures."""

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core.descriptors import encode_outcome, encode_role
from infomart_assets.pipeline.jobs.etl_cycle import run_job, start_job
from infomart_assets.pipeline.maintenance.data_checks import list_checks
from infomart_assets.runtime.invalidation import request_aggregation
from infomart_assets.runtime.job_run import AGGREGATE, TRANSFORM
from infomart_assets.runtime.sql import query_frame
from infomart_assets.transform.dimensions.date_time import extend_calendars
from resources.windows import QUARTER_HOUR_SECONDS, Window, merge_windows
from tests.support.reference_engines import DuckDbEngine, are_rows_equal, list_queries
from tests.support.scripted import T0

DAY = 86_400


def parse_measures(text):
    """Parses "ENTERED ACCEPTED_TIME=8" into {"ENTERED": 1, "ACCEPTED_TIME": 8}."""
    pairs = (word.partition("=") for word in text.split())
    return {name: int(number or 1) for name, _, number in pairs}


def query_measures(mart, table, by, joins="", where="TRUE"):
    """Returns the non-zero measures of `table`, grouped by the SQL expression `by`."""
    columns = mart.catalog.tables[table].columns
    names = [
        column.name for column in columns if column.sql_type == "bigint" and column.default == 0
    ]
    sums = ", ".join(
        f"{'MAX' if name.endswith('_MAX') else 'SUM'}(a.{name}) AS {name}" for name in names
    )
    sql = f"SELECT {by} AS by, {sums} FROM {table} a {joins} WHERE {where} GROUP BY 1"
    rows_by_key = {row.pop("by"): row for row in query_frame(mart, sql).to_dicts()}
    return {
        key: {name: sum_ for name, sum_ in row.items() if sum_} for key, row in rows_by_key.items()
    }


def store_facts(mart, aggregate=True, **tables):
    """Stores rows as a transform would. Times of facts are seconds after T0."""

    def upsert_rows(transaction):
        windows = []
        for name, input_rows in tables.items():
            table = mart.catalog.tables[name]
            rows = [_add_time_columns(row) if table.time else row for row in input_rows]
            transaction.upsert(table, pl.DataFrame(rows, infer_schema_length=None))
            if table.time:
                windows += [_get_row_window(row) for row in rows]
        request_aggregation(
            mart.options, transaction, map(mart.catalog.tables.get, tables), windows
        )
        extend_calendars(mart, transaction, *merge_windows(windows))

    with start_job(mart, TRANSFORM) as job:
        job.transact(upsert_rows)
    if aggregate:
        run_job(mart, AGGREGATE)


def _add_time_columns(row):
    start, seconds = T0 + row["at"], row.get("TOTAL_DURATION", 0)
    quarter_hour = start // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS
    return {
        "TENANT_KEY": 101,
        "MEDIA_TYPE_KEY": 1,
        "INTERACTION_TYPE_KEY": 2,
        "START_TS": start,
        "END_TS": start + seconds,
        "START_DATE_TIME_KEY": quarter_hour,
        "END_DATE_TIME_KEY": (start + seconds) // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS,
        "INTERACTION_SDT_KEY": quarter_hour,
        **row,
    }


def _get_row_window(row):
    return Window(row["START_DATE_TIME_KEY"], row["START_TS"] + row.get("TOTAL_DURATION", 0) + 1)


def build_segments(*offsets, first_id=1, **values):
    """Returns one mediation segment for each of `offsets`, abandoned after 10 s."""
    abandoned = encode_role("Received") + encode_outcome(
        "CustomerAbandoned", "AbandonedWhileQueued"
    )
    common = {"TECHNICAL_DESCRIPTOR_KEY": abandoned, "MEDIATION_DURATION": 10, **values}
    return [
        {"MEDIATION_SEGMENT_ID": number, "at": at, **common}
        for number, at in enumerate(offsets, first_id)
    ]


def reopen_mart(mart, options):
    for name, value in options.items():
        mart.set_option(*name.split(".", 1), str(value))
    return Mart(mart.home)


def get_violations(mart, window, names=("totals", "entered", "unique_key")):
    snapshot = mart.lake.take_snapshot()
    return [
        f"{check.table.name}: {violation}"
        for check in list_checks(mart.options)
        if check.table in mart.catalog.aggregated and check.name in names
        for violation in check.find_violations(snapshot, window)
    ]


def assert_matches_engine(mart, engine=None, directory=None):
    engine, snapshot = engine or DuckDbEngine(mart, directory), mart.lake.take_snapshot()
    engine.aggregate()
    for table, _ in list_queries(mart):
        assert are_rows_equal(table, snapshot.scan(table).collect(), engine.rows(table)), table.name


RESOURCE_JOIN = "JOIN RESOURCE_ r USING (RESOURCE_KEY)"
OFFSET = f"a.DATE_TIME_KEY - {T0}"
