"""Removing an IDB, changing its address, and adding it twice."""

import shutil
from contextlib import closing
from datetime import date

import psycopg2
import pytest
from polars.testing import assert_frame_equal

from infomart_assets.cli import source as source_commands
from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.simulator import names
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import create_tables
from resources.errors import MartError
from resources.urls import parse_url
from tests.support import multi_site
from tests.support.cli import invoke_cli
from tests.support.contents import Contents
from tests.support.idb_copies import (
    RENAME_RESOURCES,
    copy_idb,
    get_figures,
    replace_ids,
)
from tests.support.marts import (
    assert_same_contents,
    build_mart,
    create_mart,
    query_rows,
    query_value,
)
from tests.support.postgres import PASSWORD
from tests.support.simulated_idb import create_idb, replace_rows

pytestmark = pytest.mark.slow

INTERACTION_COUNT = "SELECT COUNT(*) FROM INTERACTION_FACT"
RESOURCE_NAMES = "SELECT RESOURCE_NAME, RESOURCE_TYPE FROM RESOURCE_ ORDER BY ALL"
RESTART_MEMBERSHIPS = """
    DELETE FROM GCX_GROUP_AGENT WHERE AGENTID = 1002;
    UPDATE GCX_GROUP_AGENT SET CREATED_TS = 1772500000;
"""
FINALITY = "SELECT START_TS, END_TS, STATUS FROM CTL_FINALITY ORDER BY ALL"


def get_tables_of_source(mart, source_key):
    snapshot = mart.lake.take_snapshot()
    return [
        table.name
        for table in mart.catalog.tables.values()
        if SOURCE in table.schema
        and snapshot.scan(table).filter(DATA_SOURCE_KEY=source_key).collect().height
    ]


@pytest.mark.parametrize("removed_number", [1, 2])
def test_removing_one_of_two_linked_sites_leaves_the_mart_of_the_other(
    sample_idb, tmp_path, removed_number
):
    paths = {number: sample_idb(f"two-sites.site{number}") for number in (1, 2)}
    mart = build_mart(tmp_path / "mart", *paths.values())
    invoke_cli(mart.home, "source", "remove", f"site{removed_number}")
    expected_mart = build_mart(tmp_path / "expected", paths[3 - removed_number])
    assert get_tables_of_source(mart, removed_number) == []
    assert get_figures(mart) == get_figures(expected_mart)
    for query in (INTERACTION_COUNT, RESOURCE_NAMES, FINALITY, "SELECT COUNT(*) FROM CTL_GAP"):
        assert query_rows(mart, query) == query_rows(expected_mart, query), query
    assert_same_contents(mart, expected_mart)


def test_removal_asks_on_a_terminal_and_leaves_nothing(sample_idb, tmp_path, monkeypatch):
    path = sample_idb("one-site")
    mart = build_mart(tmp_path / "mart", path)
    password_path = mart.home / "passwords.toml"
    password_path.write_text('[passwords]\nsource-site1 = "first"\nsource-site10 = "second"\n')
    commit_number = mart.lake.take_snapshot().commit_number
    output = invoke_cli(mart.home, "source", "remove", "site1", "--dry-run")
    assert output == "Would remove source site1 and its 11 interactions.\n"
    monkeypatch.setattr(
        source_commands, "needs_confirmation", lambda is_confirmed: not is_confirmed
    )
    invoke_cli(mart.home, "source", "remove", "site1", fails=True, input="n\n")
    assert mart.lake.take_snapshot().commit_number == commit_number

    assert "its 11 interactions" in invoke_cli(mart.home, "source", "remove", "site1", "--yes")
    assert password_path.read_text() == '[passwords]\nsource-site10 = "second"\n'
    run_cycle(empty_mart := create_mart(tmp_path / "empty"))
    for table in mart.catalog.tables.values():
        if table.time or table.group == "quality" or "TENANT_KEY" in table.schema:
            counts = [
                compared_mart.lake.take_snapshot().count_rows(table)
                for compared_mart in (mart, empty_mart)
            ]
            assert counts[0] == counts[1], table.name
    add_idb(mart, "site1", f"sqlite:///{path}")
    run_cycle(mart)
    assert query_value(mart, INTERACTION_COUNT) == 11


@pytest.mark.parametrize("removed_name", ["a", "b"])
def test_removing_a_member_of_an_ha_set_leaves_the_mart_of_the_other(tmp_path, removed_name):
    centre = Centre.from_volume(calls=60, days=1, seed=3, first_day=date(2026, 3, 2))
    midnight, site_rows = centre.get_day_start(0), multi_site.simulate_voice(centre)
    first, last = midnight - 60, midnight + 28 * 3600
    connections = {"a": [(first, midnight + 13 * 3600)], "b": [(midnight + 10 * 3600, last)]}
    mart, expected_mart = create_mart(tmp_path / "mart"), create_mart(tmp_path / "expected")
    for name, windows in connections.items():
        (tmp_path / name).mkdir()
        member_rows = multi_site.build_icon_tables(site_rows, name, names.SWITCH, windows, last)
        path = replace_rows(create_idb(tmp_path / name), member_rows)
        for target in (mart,) if name == removed_name else (mart, expected_mart):
            add_idb(target, name, f"sqlite:///{path}", "pair")
    run_cycle(mart)
    run_cycle(expected_mart)
    assert query_value(mart, INTERACTION_COUNT) > query_value(expected_mart, INTERACTION_COUNT)

    invoke_cli(mart.home, "source", "remove", removed_name)
    for name in ("GIDB_G_CALL", "GIDB_G_PARTY", "GIDB_G_LOGIN_SESSION", "GIDB_G_PARTY_HISTORY"):
        actual, expected = (
            Contents(compared_mart).read_resolved(name) for compared_mart in (mart, expected_mart)
        )
        assert_frame_equal(actual, expected, check_row_order=False)
    assert query_rows(mart, FINALITY) == query_rows(expected_mart, FINALITY)
    assert_same_contents(mart, expected_mart)


def test_a_new_address_neither_doubles_nor_loses_rows(sample_idb, tmp_path):
    path = sample_idb("one-site")
    mart = build_mart(tmp_path / "mart", path)
    figures = get_figures(mart)
    new_row_count = "SELECT SUM(ROW_COUNT) FROM CTL_EXTRACT_HISTORY"
    row_count = query_value(mart, new_row_count)
    older_restore = "DELETE FROM G_CALL WHERE ID > 5; DELETE FROM G_PARTY_HISTORY WHERE PHID > 30;"
    for name, script in (("restore", older_restore), ("copy", "")):
        invoke_cli(
            mart.home, "source", "set-url", "site1", f"sqlite:///{copy_idb(path, name, script)}"
        )
        run_cycle(mart)
        assert query_value(mart, "SELECT URL FROM CTL_DS").endswith(f"{name}.db")
        assert (get_figures(mart), query_value(mart, new_row_count)) == (figures, row_count)

    for refused_path, reason in (
        (copy_idb(path, "other_site", RENAME_RESOURCES), "does not continue"),
        (replace_ids(copy_idb(path, "twin"), ("PARTYID", "PARTYGUID")), "count twice"),
    ):
        with pytest.raises(MartError, match=reason):
            invoke_cli(mart.home, "source", "set-url", "site1", f"sqlite:///{refused_path}")

    successor = replace_ids(copy_idb(path, "successor", RESTART_MEMBERSHIPS))
    invoke_cli(mart.home, "source", "set-url", "site1", f"sqlite:///{successor}")
    run_cycle(mart)
    assert query_value(mart, INTERACTION_COUNT) == 22
    memberships = "SELECT COUNT(*) FROM RESOURCE_GROUP_FACT_ WHERE RESOURCE_CFG_TYPE_ID = 3"
    assert query_value(mart, f"{memberships} AND START_TS < 1772442000") == 2
    assert query_value(mart, f"{memberships} AND ACTIVE_FLAG = 1") == 1


def test_an_idb_is_refused_under_a_second_name(sample_idb, mart):
    path = sample_idb("one-site")
    add_idb(mart, "first", f"sqlite:///{path}")
    copy_url = f"sqlite:///{shutil.copy(path, path.with_stem('copy'))}"
    for _ in ("before extraction", "after extraction"):
        for options in ((), ("--same-configuration-as", "first")):
            with pytest.raises(MartError, match="same calls as first"):
                invoke_cli(mart.home, "source", "add", "second", copy_url, *options)
        run_cycle(mart)
    assert query_value(mart, INTERACTION_COUNT) == 11


def test_a_removed_idb_leaves_the_published_tables(postgres, sample_idb, tmp_path):
    url, path = postgres.create_database(), sample_idb("one-site")
    mart = build_mart(
        tmp_path / "mart", path, copy_idb(path, "rome", RENAME_RESOURCES), database=url
    )
    invoke_cli(mart.home, "source", "remove", "site1")
    with closing(psycopg2.connect(url)) as connection, connection.cursor() as cursor:
        cursor.execute(
            "SELECT (SELECT COUNT(*) FROM INTERACTION_FACT), (SELECT COUNT(*) FROM CTL_DS),"
            " (SELECT MIN(RESOURCE_NAME) FROM RESOURCE_ WHERE RESOURCE_TYPE = 'Agent'),"
            " (SELECT COUNT(*) FROM RESOURCE_ WHERE RESOURCE_TYPE = 'Agent'),"
            " (SELECT COUNT(DISTINCT TENANT_KEY) FROM AGT_QUEUE_YEAR)"
        )
        assert cursor.fetchone() == (11, 1, "B-agent001", 2, 1)


def test_a_password_in_a_new_address_is_stored_apart(postgres, mart):
    urls = [postgres.create_database() for _ in range(2)]
    for url in urls:
        create_tables(parse_url(url))
    add_idb(mart, "paris", urls[0])
    (password_path := mart.home / "passwords.toml").unlink()
    output = invoke_cli(mart.home, "source", "set-url", "paris", urls[1])
    assert PASSWORD in password_path.read_text()
    assert PASSWORD not in output + query_value(mart, "SELECT URL FROM CTL_DS")
