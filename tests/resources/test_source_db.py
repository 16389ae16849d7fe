"""SourceDatabase returns the same names and types from every database."""

import socket
import sys
from datetime import datetime
from decimal import Decimal

import polars as pl
import pytest
import sqlalchemy as sa
from polars.testing import assert_frame_equal

from resources import driver_rows
from resources.errors import SourceError
from resources.source_db import SourceDatabase
from resources.urls import parse_url
from tests.support.postgres import PASSWORD
from tests.support.source_databases import NON_ARROW_KINDS

ROWS = pl.DataFrame(
    {
        "ID": [1, 2**62 + 1, 3],
        "ROWS": [None, 7, None],
        "KEY": ["5%", "50%%", None],
        "SESSION": [
            datetime.fromisoformat("2026-03-04 05:00"),
            None,
            datetime.fromisoformat("2026-04-03 05:00"),
        ],
        "LEVEL": [0.5, 2.0, None],
    }
)


@pytest.mark.slow
@pytest.mark.parametrize("kind", NON_ARROW_KINDS)
def test_reserved_names_types_and_literals(create_source_database, kind, monkeypatch):
    monkeypatch.setattr(driver_rows, "BATCH_ROWS", 2)
    target = create_source_database(kind)
    target.write_frames({"Mixed_Case": ROWS})
    with SourceDatabase("site", parse_url(target.url)) as database:
        table = database.reflect_table("mixed_case")
        rows = database.read(sa.select(table))
        assert_frame_equal(rows, ROWS)
        in_march = table.c.SESSION < datetime.fromisoformat("2026-03-05")
        query = sa.select(table.c.ID.label("rows")).where(table.c.KEY == "5%", in_march)
        assert database.read(query).to_dicts() == [{"rows": 1}]
        assert database.read(query.where(sa.false())).columns == ["rows"]
    with pytest.raises(SourceError, match="site cannot be read") as error:
        SourceDatabase("site", parse_url(target.url.replace(PASSWORD, "Secret99"))).__enter__()
    assert "Secret99" not in str(error.value)


@pytest.mark.parametrize(
    ("kind", "sql", "message"),
    [
        ("oracle", "SELECT id AS rows FROM t", "rows is a reserved word"),
        ("oracle", 'SELECT "id" FROM t', "Invalid column"),
        ("oracle", "SELECT id FROM t AS a", "ORA-00933"),
        ("oracle", "SELECT 1", "ORA-00923"),
        ("oracle", f"SELECT id AS {'a' * 31} FROM t", "too long"),
        pytest.param(
            "oracle", f"SELECT id FROM t WHERE id IN {tuple(range(1001))}", "ORA-01795", id="in"
        ),
        ("sqlserver", "SELECT ID AS rowcount FROM T", "rowcount is a reserved word"),
        ("sqlserver", "SELECT id FROM T", "Invalid column"),
        ("sqlserver", "SELECT ID FROM T LIMIT 1", "LIMIT"),
        ("sqlserver", "SELECT ID > 0 FROM T", "condition"),
    ],
)
def test_a_stand_in_refuses_what_its_vendor_does(create_source_database, kind, sql, message):
    target = create_source_database(kind)
    target.write_frames({"T": ROWS.select("ID")})
    with (
        SourceDatabase("site", parse_url(target.url)) as database,
        pytest.raises(SourceError, match=message),
    ):
        database.read(sa.text(sql).columns(sa.column("ID")))


class ListCursor:
    def __init__(self, values):
        self._rows = [(value,) for value in values]

    def fetchmany(self, size):
        batch, self._rows = self._rows[:size], self._rows[size:]
        return batch


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([None, None, Decimal(2**62 + 1)], [None, None, 2**62 + 1]),
        ([1, 2, 2.5], ["1", "2", "2.5"]),
        ([1, "x", None], ["1", "x", None]),
        ([1, 2, 2**64], ["1", "2", str(2**64)]),
        ([Decimal("1.50")], ["1.50"]),
        ([Decimal("10.00"), Decimal("0.00"), Decimal(100)], [10, 0, 100]),
        ([False, None, True], [0, None, 1]),
    ],
)
def test_no_value_of_an_integer_column_is_rounded_or_dropped(values, expected, monkeypatch):
    monkeypatch.setattr(driver_rows, "BATCH_ROWS", 2)
    rows = driver_rows.fetch_frame(ListCursor(values), {"ID": sa.BigInteger()})
    assert rows["ID"].to_list() == expected


@pytest.mark.parametrize(
    ("address", "module", "remedy"),
    [
        ("jdbc:oracle:thin:@127.0.0.1:1:ICON", "oracledb", r"infomart\[oracle\]'`\.$"),
        ("jdbc:sqlserver://127.0.0.1:1", "pymssql", r"infomart\[sqlserver\]'`\.$"),
        ("mysql://127.0.0.1:1/idb", "MySQLdb", r"infomart\[mariadb\].* mysql\+pymysql://"),
    ],
)
def test_a_missing_driver_names_its_extra(address, module, remedy, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SourceError, match=remedy):
        SourceDatabase("site", parse_url(address)).__enter__()


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("jdbc:oracle:thin:gim/Secret99@tcps://127.0.0.1:{}/icon", "DPY-6005.*Connection refused"),
        ("jdbc:sqlserver://127.0.0.1:{};user=gim;password=Secret99", "read: DB-Lib.*refused"),
        ("mysql+pymysql://127.0.0.1:{}/idb?ssl=true", r"refuses the URL's parameters \(ssl\)"),
    ],
)
def test_the_error_of_a_real_driver_names_its_cause(address, cause):
    with socket.socket() as bound_socket:
        # It does not listen, so a connection to its port is refused.
        bound_socket.bind(("127.0.0.1", 0))
        url = parse_url(address.format(bound_socket.getsockname()[1]))
        with pytest.raises(SourceError, match=cause):
            SourceDatabase("site", url).__enter__()
