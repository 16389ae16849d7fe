"""Fixtures for the source databases that are read without Arrow."""

import uuid
from functools import partial

import pytest

from tests.support.dependencies import require_dependency
from tests.support.mariadb import find_program, run_mariadb

NON_ARROW_KINDS = ("mariadb", "oracle", "sqlserver")


@pytest.fixture(scope="session")
def mariadb():
    require_dependency(find_program("mariadbd"), "MariaDB's server")
    with run_mariadb() as server:
        yield server


@pytest.fixture
def create_source_database(request, monkeypatch):
    """Returns a function that creates an empty WritableDatabase of one of NON_ARROW_KINDS."""
    from tests.support.stand_ins.oracle import OracleStandIn
    from tests.support.stand_ins.sql_server import SqlServerStandIn

    stand_ins = {}

    def create_database(kind):
        if kind == "mariadb":
            database = request.getfixturevalue("mariadb").create_database()
            request.addfinalizer(database.drop)
            return database
        stand_in_class = {"oracle": OracleStandIn, "sqlserver": SqlServerStandIn}[kind]
        name = f"db_{uuid.uuid4().hex[:12]}"
        stand_ins[name] = stand_in_class(name)
        request.addfinalizer(stand_ins[name].close)
        monkeypatch.setattr(
            stand_in_class.driver, "connect", partial(stand_in_class.connect, stand_ins)
        )
        return stand_ins[name]

    return create_database
