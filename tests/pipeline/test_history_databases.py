"""`infomart import-history` from each kind of database server."""

import polars as pl
import pytest
import sqlalchemy as sa

from tests.support.cli import invoke_cli
from tests.support.legacy_mart import (
    FAST_OPTIONS,
    LEVELS,
    ZONE,
    build_legacy_tables,
    generate_calls,
    to_timestamp,
)
from tests.support.marts import create_mart, query_value
from tests.support.postgres import execute_sql
from tests.support.source_databases import NON_ARROW_KINDS

pytestmark = pytest.mark.slow

CALLS = generate_calls(120, "2026-03-26 09:00", "2026-04-01 17:00")
TABLES = build_legacy_tables(CALLS, "2026-03-30")


def assert_import(mart, url, *options):
    output = invoke_cli(mart.home, "import-history", url, "--until", "2026-04-01", *options)
    assert "AG2_QUEUE: 7 measures equal" in output and "differ" not in output
    calls = CALLS.filter(pl.col("start") < to_timestamp("2026-04-01"))
    for level in LEVELS:
        sql = f"SELECT SUM(ENGAGE_TIME) FROM AG2_QUEUE_{level}"
        assert query_value(mart, sql) == calls["talk"].sum()


@pytest.mark.parametrize("kind", NON_ARROW_KINDS)
def test_an_import_from_another_schema(tmp_path, create_source_database, kind):
    database = create_source_database(kind)
    database.write_frames(TABLES, schema="gim")
    assert_import(
        create_mart(tmp_path / "mart", ZONE, FAST_OPTIONS), database.url, "--schema", "gim"
    )


def test_a_missing_right_changes_nothing(tmp_path, postgres):
    url, mart = postgres.create_database(), create_mart(tmp_path / "mart", ZONE, FAST_OPTIONS)
    for name, rows in TABLES.items():
        rows.rename(str.lower).write_database(name.lower(), url, engine="adbc")
    execute_sql(
        url,
        "ALTER TABLE ag2_queue_subhr ALTER entered TYPE numeric(38);"
        " CREATE ROLE history_reader LOGIN PASSWORD 'reader-secret';"
        " GRANT SELECT ON ALL TABLES IN SCHEMA public TO history_reader;"
        " REVOKE SELECT ON ag2_queue_year FROM history_reader",
    )
    login = sa.make_url(url).set(username="history_reader", password="reader-secret")
    reader_url = login.render_as_string(hide_password=False)
    commit_number = mart.lake.take_snapshot().commit_number
    message = invoke_cli(mart.home, "import-history", reader_url, fails=True)
    assert "permission denied for table ag2_queue_year" in message
    assert mart.lake.take_snapshot().commit_number == commit_number

    execute_sql(url, "GRANT SELECT ON ag2_queue_year TO history_reader")
    assert_import(mart, reader_url)
    assert query_value(mart, "SELECT COUNT(*) FROM CTL_STATE WHERE VALUE LIKE '%-secret%'") == 0
