"""The copy in a real PostgreSQL, and the tenants' views of it."""

import threading
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime

import polars as pl
import psycopg2
import pytest

from infomart_assets.aggregate.raa.aggregation import backfill_aggregates
from infomart_assets.mart import Mart
from infomart_assets.model.core.dimensions import TENANT
from infomart_assets.model.core.facts import INTERACTION_FACT
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.job_run import AGGREGATE, TRANSFORM, JobRun
from infomart_assets.serving.publish import postgres as publishing
from infomart_assets.serving.publish.aliases import read_accounts, update_aliases
from infomart_assets.serving.publish.publishing import is_behind, publish_mart
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.workforce import SECOND_TENANT
from resources.binary_copy import encode_rows
from resources.errors import MartError
from resources.table import SQL_TYPES, text
from resources.windows import ALL_TIME, DAY, Window
from tests.support.cli import run_cli
from tests.support.growing_idb import GrowingIdb
from tests.support.marts import build_mart, query_rows, query_value
from tests.support.postgres import PASSWORD, execute_sql
from tests.support.publishing import assert_served

pytestmark = [pytest.mark.slow, pytest.mark.delta_logs]

NEW_YEAR = 1767225600
TOTALS_QUERY = """SELECT (SELECT COUNT(*) FROM Interaction_Fact),
                    (SELECT SUM(entered) FROM AGT_QUEUE_YEAR)"""


@pytest.fixture(scope="module")
def served(postgres, tmp_path_factory):
    """A mart filled in three cycles, with a concurrent reader's results and each cycle's totals."""
    directory, url = tmp_path_factory.mktemp("served"), postgres.create_database()
    idb = GrowingIdb(
        directory, Centre.from_volume(calls=400, days=2, seed=3, first_day=date(2025, 12, 31))
    )
    for table, all_rows in idb.tables.items():
        if table.time and "TENANTID" in all_rows.columns:
            is_new = pl.col(table.time) >= NEW_YEAR
            tenant = pl.when(is_new).then(SECOND_TENANT).otherwise("TENANTID")
            idb.tables[table] = all_rows.with_columns(TENANTID=tenant)
    mart = build_mart(directory / "mart", idb.advance_to(NEW_YEAR - DAY // 2), database=url)
    publish_mart(mart)
    observed, committed, done = set(), set(query_rows(mart, TOTALS_QUERY)), threading.Event()

    def poll_totals():
        connection = psycopg2.connect(url, options="-c lock_timeout=1")
        connection.autocommit = True
        cursor = connection.cursor()
        while not done.wait(0.02):
            try:
                cursor.execute(TOTALS_QUERY)
                observed.update(cursor.fetchall())
            except psycopg2.Error as error:
                observed.add(str(error))
        connection.close()

    reader = threading.Thread(target=poll_totals)
    reader.start()
    try:
        for timestamp in (NEW_YEAR + DAY // 2, NEW_YEAR + 9 * DAY):
            idb.advance_to(timestamp)
            run_cycle(mart)
            publish_mart(mart)
            committed.update(query_rows(mart, TOTALS_QUERY))
    finally:
        done.set()
        reader.join()
    return mart, url, observed, committed


def rename_tenant(mart, name):
    def upsert_tenant(transaction):
        last = transaction.scan(TENANT).sort("TENANT_KEY").tail(1).collect()
        transaction.upsert(TENANT, last.with_columns(TENANT_NAME=pl.lit(name)))

    with JobRun(mart, TRANSFORM) as job:
        job.transact(upsert_tenant)


def test_a_reader_sees_whole_cycles_and_never_waits(served):
    _, _, observed, committed = served
    assert len(committed) == 3
    assert len(observed) > 1
    assert observed <= committed


def test_served_tables_equal_the_lake_after_cycles_and_reaggregation(served):
    mart, url, *_ = served
    with JobRun(mart, AGGREGATE) as job:
        window = mart.lake.take_snapshot().get_extent(INTERACTION_FACT)
        hours = mart.catalog.tables["AG2_QUEUE_HOUR"]
        job.transact(
            lambda transaction: transaction.replace_window(hours, ALL_TIME, hours.create_empty())
        )
        publish_mart(mart)
        assert execute_sql(url, "SELECT COUNT(*) FROM AG2_QUEUE_HOUR") == [(0,)]
        backfill_aggregates(job, window, mart.catalog.aggregated)
    assert publish_mart(mart) > 0
    assert_served(mart, url)
    assert not is_behind(mart)


def test_tables_have_partitions_and_comments(served):
    url = served[1]
    parts = execute_sql(
        url, "SELECT DISTINCT tableoid::regclass::text FROM INTERACTION_FACT ORDER BY 1"
    )
    assert parts == [("interaction_fact_p202512",), ("interaction_fact_p202601",)]
    comment = execute_sql(url, "SELECT obj_description('interaction_fact'::regclass)")
    assert comment == [(INTERACTION_FACT.description,)]


def test_only_what_changed_moves_and_a_zero_byte_does_not_stop_it(served):
    mart, url, *_ = served
    rename_tenant(mart, "a\0b")
    assert publish_mart(mart) == 1
    assert ("a\ufffdb",) in execute_sql(url, "SELECT TENANT_NAME FROM TENANT")


@pytest.mark.parametrize("earlier_files", ["kept", "removed", "vanished"])
def test_changed_rows_move_alone_while_the_earlier_ones_can_be_read(served, earlier_files):
    mart, url, *_ = served
    table = mart.catalog.tables["AG2_QUEUE_YEAR"]
    stored, files = (
        mart.lake.take_snapshot().scan(table).collect(),
        mart.lake.take_snapshot().list_files(table),
    )
    year = stored.filter(DATE_TIME_KEY=NEW_YEAR).sort(table.key)
    edited = pl.concat([year[1:2].with_columns(pl.col("ENTERED") + 1), year[2:]])
    totals = "SELECT COUNT(*), SUM(ENTERED) FROM AG2_QUEUE_YEAR"
    window = Window(NEW_YEAR, NEW_YEAR + 1)
    with JobRun(mart, AGGREGATE) as job:
        job.transact(lambda transaction: transaction.replace_window(table, window, edited))
    if earlier_files == "removed":
        mart.lake.vacuum_expired_files(grace_seconds=0)
    elif earlier_files == "vanished":
        mart.lake.discard(file.path for file in files if file.min_ts == NEW_YEAR)
    assert publish_mart(mart) == (1 if earlier_files == "kept" else len(edited))
    assert execute_sql(url, totals) == [
        (len(stored) - 1, stored["ENTERED"].sum() - year["ENTERED"][0] + 1)
    ]
    with JobRun(mart, AGGREGATE) as job:
        job.transact(lambda transaction: transaction.replace_window(table, window, year))
    assert publish_mart(mart) == 2
    assert execute_sql(url, totals) == [(len(stored), stored["ENTERED"].sum())]


def test_a_row_is_found_by_a_key_of_any_text(served):
    mart, url, *_ = served
    table = mart.catalog.tables["CTL_UDE_KEYS_TO_DIM_MAPPING"]
    keys = ['a","b', "back\\slash\\", "it's 100% {NULL}", "NULL", "", " a\0"]
    unusual_rows, count = (
        pl.DataFrame({table.key[0]: [*keys, "stays"]}),
        f"SELECT COUNT(*) FROM {table.name}",
    )
    before = query_value(mart, count)
    with JobRun(mart, TRANSFORM) as job:
        job.transact(lambda transaction: transaction.append(table, unusual_rows))
        assert publish_mart(mart) == len(unusual_rows)
        job.transact(lambda transaction: transaction.delete(table, unusual_rows[:-1]))
    assert publish_mart(mart) == 0
    assert execute_sql(url, count) == [(before + 1,)]


def test_a_restart_leaves_the_last_copy_and_the_next_run_catches_up(served, postgres, monkeypatch):
    mart, url, *_ = served
    names, copy = "SELECT TENANT_NAME FROM TENANT ORDER BY 1", publishing.copy_rows
    before = execute_sql(url, names)
    rename_tenant(mart, "after the outage")

    def copy_and_crash(*arguments, **keywords):
        copied = copy(*arguments, **keywords)
        postgres.crash_and_restart()
        return copied

    with monkeypatch.context() as patch, pytest.raises(MartError, match="try again") as failure:
        patch.setattr(publishing, "copy_rows", copy_and_crash)
        publish_mart(mart)
    assert PASSWORD not in str(failure.value)
    assert execute_sql(url, names) == before
    publish_mart(mart)
    assert ("after the outage",) in execute_sql(url, names)


def test_binary_copy_keeps_every_type_at_its_edges(postgres):
    values = {
        "integer": [-(2**31), None, 2**31 - 1, 0],
        "bigint": [2**63 - 1, -(2**63), None, -1],
        "numeric(20)": [10**20 - 1, -10_000, 0, None],
        "double precision": [None, -0.1, float("inf"), 1e-300],
        "text": ["", None, "Zoë\t\\N\n" * 999, "x"],
        "timestamp": [datetime(1970, 1, 1), datetime(2038, 2, 3, 4, 5, 6, 7), None, None],  # noqa: DTZ001
        "date": [None, date(1999, 12, 31), date(2000, 1, 1), date(2037, 1, 1)],
    }
    assert values.keys() == SQL_TYPES.keys()
    frame = pl.DataFrame(
        {
            f"c{n}": pl.Series(values[sql_type], dtype=SQL_TYPES[sql_type])
            for n, sql_type in enumerate(values)
        }
    )
    url = postgres.url("postgres")
    with closing(psycopg2.connect(url)) as connection, connection.cursor() as cursor:
        columns = ", ".join(f"c{n} {sql_type}" for n, sql_type in enumerate(values))
        cursor.execute(f"CREATE TEMP TABLE edges ({columns})")
        for part in (frame, *frame.iter_slices(1), frame[2:]):
            publishing.copy_rows(cursor, "edges", encode_rows(part))
        cursor.execute("SELECT * FROM edges")
        expected = list(zip(*values.values(), strict=True))
        assert cursor.fetchall() == expected * 2 + expected[2:]


def test_a_table_dropped_by_hand_is_repaired(served):
    mart, url, *_ = served
    execute_sql(url, "DROP TABLE AG2_QUEUE_DAY CASCADE")
    run_cli(mart.home, "publish", "--again")
    total = "SELECT SUM(ENTERED) FROM AGT_QUEUE_DAY"
    assert execute_sql(url, total) == query_rows(mart, total)


@pytest.mark.parametrize(
    "view", ["interactions", "queue_visits", "agent_handling", "agent_states", "tasks"]
)
def test_an_analytics_view_has_the_lakes_rows_and_column_comments(served, view):
    mart, url, *_ = served
    query = f"SELECT * FROM analytics.{view} ORDER BY 1"
    assert execute_sql(url, query) == query_rows(mart, query)
    comments = f"""SELECT DISTINCT col_description(attrelid, attnum) IS NOT NULL FROM pg_attribute
                   WHERE attrelid = to_regclass('analytics.{view}')"""
    assert execute_sql(url, comments) == [(True,)]


def test_a_tenant_reads_only_its_own_rows_and_new_tables_follow(served, tmp_path):
    mart, url, *_ = served
    counts = "SELECT TENANT_KEY, COUNT(*) FROM INTERACTION_FACT GROUP BY 1 ORDER BY 1"
    first, second = query_rows(mart, counts)
    file = tmp_path / "aliases.ss"
    file.write_text(
        f"""; Two tenants
        (aliases-for-account name: "One" login: "one" password: "pw1" tenant: {first[0]})
        (aliases-for-account name: "it's \\"two\\"; 100%"
          login: two password: pw2 tenant: {second[0]})"""
    )
    assert "pw1" not in run_cli(mart.home, "agg", "-updateAliases", file)
    one, two = (
        url.replace(f"tester:{PASSWORD}", credentials) for credentials in ("one:pw1", "two:pw2")
    )
    assert (execute_sql(one, counts), execute_sql(two, counts)) == ([first], [second])
    assert execute_sql(one, "SELECT DISTINCT TENANT_KEY FROM AGT_QUEUE_DAY") == [first[:1]]
    assert execute_sql(one, "SELECT COUNT(*) FROM one_analytics.interactions") == [first[1:]]
    for view in ("queue_visits", "agent_handling", "agent_states", "tasks"):
        execute_sql(one, f"SELECT * FROM one_analytics.{view}")
    for other in (
        "analytics.interactions",
        "public.interaction_fact",
        "public.interaction_fact_p202601",
        "one.resource_",
    ):
        with pytest.raises(psycopg2.errors.InsufficientPrivilege):
            execute_sql(two, f"SELECT * FROM {other}")

    mart.set_option("date-time-paris", "date-time-table-name", "DATE_TIME_PARIS")
    extended_mart = Mart(mart.home)
    extended_table = replace(TENANT, columns=(*TENANT.columns, text("NOTE", "It's 100% new.")))
    tables = tuple(
        extended_table if table is TENANT else table for table in extended_mart.catalog.transformed
    )
    extended_mart.catalog = replace(extended_mart.catalog, transformed=tables)
    publish_mart(extended_mart)
    assert execute_sql(one, "SELECT TENANT_KEY, NOTE FROM TENANT WHERE TENANT_KEY > 0") == [
        (first[0], None)
    ]
    assert execute_sql(one, "SELECT DATE_TIME_KEY FROM DATE_TIME_PARIS WHERE false") == []

    file.write_text('(aliases-for-account name: "own" login: "tester" password: "x" tenant: 1)')
    with pytest.raises(MartError, match="can read the mart's own tables"):
        update_aliases(Mart(mart.home), file)
    file.write_text(f"(aliases-for-account name: one login: two tenant: {second[0]})")
    update_aliases(Mart(mart.home), file)
    assert execute_sql(two, counts) == [second]
    with pytest.raises(psycopg2.errors.InsufficientPrivilege):
        execute_sql(one, counts)


@pytest.mark.parametrize(
    "form",
    [
        '(aliases-for-account name: a password: "hush" tenant: "1 OR true")',
        '(aliases-for-account name: a password: "hush" tenant: 1',
        '(aliases-for-account name: a pasword: "hush" tenant: 1)',
        '(aliases-for-account name: "" password: "hush" tenant: 1)',
        "(aliases-for-account name: a tenant: 1) (aliases-for-account name: A tenant: 2)",
    ],
)
def test_a_faulty_alias_file_is_refused_without_its_password(tmp_path, form):
    (tmp_path / "aliases.ss").write_text(form)
    with pytest.raises(MartError, match="account") as failure:
        read_accounts(tmp_path / "aliases.ss")
    assert "hush" not in str(failure.value)
