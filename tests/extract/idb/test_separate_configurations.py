"""IDBs of separate Configuration Servers stay apart, and those of one server share resources."""

import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import date

import pytest

from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.mart import Mart
from infomart_assets.model.catalog.catalog import IDB_TABLES
from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_namespace import DBID_STEP, get_dbid_columns
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.source_registry import get_idb_by_name, get_namespace
from infomart_assets.serving.realtime.feeds.idb import IdbFeed
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from resources.errors import MartError
from tests.support.cli import invoke_cli
from tests.support.idb_copies import (
    RENAME_RESOURCES,
    copy_idb,
    get_figures,
    replace_ids,
)
from tests.support.marts import (
    build_mart,
    create_mart,
    edit_idb,
    query_rows,
    query_totals,
    query_value,
)

pytestmark = pytest.mark.slow

WITHOUT_DATA_SESSIONS = "DELETE FROM G_DSS_GCC_PROVIDER;"
MONDAY = date(2026, 3, 2)


def get_renamed_figures(figures):
    return Counter({(table, f"B-{name}", *rest): n for (table, name, *rest), n in figures.items()})


@pytest.fixture
def paris(sample_idb):
    return sample_idb("one-site")


@pytest.fixture(scope="module")
def paris_figures(samples, tmp_path_factory):
    directory = tmp_path_factory.mktemp("paris")
    edit_idb(directory / "idb.db", (samples / "idb" / "one-site.sql").read_text())
    return get_figures(build_mart(directory / "mart", directory / "idb.db"))


def test_every_integer_id_column_is_offset_or_known_not_to_be_an_object_dbid():
    other_ids = {"ID", "CHID", "PHID", "DID", "DSS_ID", "ICON_DBID", "DS_DBID"}
    other_ids |= {"CHAINID", "RECORDID"}
    for table in IDB_TABLES:
        id_columns = {name for name, dtype in table.schema.items() if dtype.is_integer()}
        id_columns = {name for name in id_columns if name.endswith("ID")}
        assert id_columns - other_ids <= set(get_dbid_columns(table)), table.name


@pytest.mark.parametrize("has_same_ids", [True, False])
def test_overlapping_dbids_keep_their_own_queues_and_agents(
    paris, paris_figures, tmp_path, has_same_ids
):
    rome = copy_idb(paris, "rome", RENAME_RESOURCES)
    if has_same_ids:
        mart = build_mart(tmp_path / "mart", paris, rome)
    else:
        replace_ids(rome)
        mart = build_mart(tmp_path / "mart", rome)
        add_idb(mart, "paris", f"sqlite:///{paris}")
        run_cycle(mart)
        # Ids that do not collide are stored as the source has them.
        assert not query_value(mart, "SELECT COUNT(*) FROM GIDB_G_CALL WHERE CALLID LIKE '%~%'")
    assert get_figures(mart) == paris_figures + get_renamed_figures(paris_figures)
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") == 22
    by_tenant = "SELECT COUNT(*) FROM INTERACTION_FACT GROUP BY TENANT_KEY"
    assert query_rows(mart, by_tenant) == [(11,), (11,)]
    assert query_value(mart, "SELECT COUNT(*) FROM GROUP_ WHERE GROUP_NAME = 'All agents'") == 2


def test_simulated_centres_with_equal_names_are_told_apart_by_their_calls(tmp_path):
    paths = [tmp_path / f"{seed}.db" for seed in (1, 2)]
    truths = [
        write_idb(f"sqlite:///{path}", Centre.from_volume(150, 1, seed, MONDAY)).get_totals()
        for seed, path in enumerate(paths, 1)
    ]
    mart = build_mart(tmp_path / "mart", *paths)
    for index, truth in enumerate(truths):
        in_namespace = f"(SELECT * FROM AG2_QUEUE_DAY WHERE TENANT_KEY // {DBID_STEP} = {index})"
        expected = {name: {"ENTERED": sums["ENTERED"]} for name, sums in truth["queue"].items()}
        assert query_totals(mart, in_namespace, ["ENTERED"]) == expected
    for table in ("CAMPAIGN", "SKILL", "PLACE", "GROUP_"):
        key = f"{table.rstrip('_')}_KEY"
        counts = query_rows(
            mart, f"SELECT COUNT(*) FROM {table} WHERE {key} > 0 GROUP BY {key} > 1e7"
        )
        assert len(counts) == 2 and counts[0] == counts[1], table

    feed = IdbFeed(mart, get_idb_by_name(mart, "site2"), 0)
    with closing(feed):
        assert feed.read(1).rows[gidb.GC_AGENT]["ID"].min() > DBID_STEP

    invoke_cli(mart.home, "source", "remove", "site2")
    single_mart = build_mart(tmp_path / "single", paths[0])
    assert get_figures(mart) == get_figures(single_mart)
    for table in (*mart.catalog.transformed, *mart.catalog.aggregated):
        if {"TENANT_KEY", "DATA_SOURCE_KEY"} & {*table.schema}:
            counts = [
                compared_mart.lake.take_snapshot().count_rows(table)
                for compared_mart in (mart, single_mart)
            ]
            assert counts[0] == counts[1], table.name


def test_a_copy_that_lags_behind_a_rename_shares_the_resource(paris, tmp_path):
    rename = (
        "UPDATE GC_ENDPOINT SET DN = 'Retail', LASTCHANGE_TS = LASTCHANGE_TS + 60 WHERE ID = 201;"
    )
    rome = replace_ids(copy_idb(paris, "rome", rename + WITHOUT_DATA_SESSIONS))
    mart = build_mart(tmp_path / "mart", rome, paris)
    queue_names = "SELECT RESOURCE_NAME FROM RESOURCE_ WHERE RESOURCE_CFG_DBID % 1000 = 201"
    assert query_rows(mart, queue_names) == [("Retail",)]


def test_an_unexplained_name_is_refused_until_an_option_settles_it(paris, mart):
    rename = "UPDATE GC_ENDPOINT SET DN = 'Retail', LASTCHANGE_TS = NULL WHERE ID = 201;"
    rome = replace_ids(copy_idb(paris, "rome", rename + WITHOUT_DATA_SESSIONS))
    add_idb(mart, "paris", f"sqlite:///{paris}")
    arguments = ("source", "add", "rome", f"sqlite:///{rome}")
    with pytest.raises(MartError, match=r"GC_ENDPOINT 201 .* --separate-configuration"):
        invoke_cli(mart.home, *arguments)
    assert query_value(mart, "SELECT COUNT(*) FROM CTL_DS") == 1

    assert "with paris" in invoke_cli(mart.home, *arguments, "--same-configuration-as", "paris")
    run_cycle(mart)
    shared_figures = get_figures(mart)
    agent_count = "SELECT COUNT(*) FROM RESOURCE_ WHERE RESOURCE_TYPE = 'Agent'"
    assert query_value(mart, agent_count) == 2

    invoke_cli(mart.home, "source", "set-configuration", "rome", "--separate-configuration")
    run_cycle(mart)
    assert query_value(mart, agent_count) == 4
    entered = query_totals(mart, "AG2_QUEUE_DAY", ["ENTERED"])
    assert entered["Retail"] == entered["Sales"]

    invoke_cli(mart.home, "source", "set-configuration", "rome", "--same-configuration-as", "paris")
    run_cycle(mart)
    assert query_value(mart, agent_count) == 2
    assert get_figures(mart) == shared_figures


@pytest.mark.parametrize(("change_ts", "expected"), [(1772400000, "separate"), (1772500000, None)])
def test_a_name_that_a_connected_icon_never_received_is_no_rename(paris, mart, change_ts, expected):
    # The sample's last configuration heartbeat is at 1772458610.
    rename = f"UPDATE GC_AGENT SET USERNAME = 'B-' || USERNAME, LASTCHANGE_TS = {change_ts};"
    rome = replace_ids(copy_idb(paris, "rome", rename + WITHOUT_DATA_SESSIONS))
    add_idb(mart, "paris", f"sqlite:///{paris}")
    arguments = ("source", "add", "rome", f"sqlite:///{rome}")
    if expected:
        assert expected in invoke_cli(mart.home, *arguments)
    else:
        with pytest.raises(MartError, match="may be a rename"):
            invoke_cli(mart.home, *arguments)


@pytest.mark.parametrize("order", [("rome", "site1", "site2"), ("site2", "rome", "site1")])
def test_an_idb_without_configuration_joins_the_site_it_is_linked_to(sample_idb, mart, order):
    paths = {name: sample_idb(f"two-sites.{name}") for name in ("site1", "site2")}
    script = "UPDATE GC_AGENT SET USERNAME = 'B-' || USERNAME; DELETE FROM G_IS_LINK;"
    paths["rome"] = replace_ids(copy_idb(paths["site1"], "rome", script))
    for name in order:
        add_idb(mart, name, f"sqlite:///{paths[name]}")
    run_cycle(mart)
    accepted = query_totals(mart, "AG2_AGENT_DAY", ["ACCEPTED"])
    assert accepted.keys() == {"agent001", "agent002", "B-agent001"}


def test_an_idb_without_configuration_joins_the_one_whose_devices_it_names(sample_idb, mart):
    site1, site2 = sample_idb("two-sites.site1"), sample_idb("two-sites.site2")
    rome = replace_ids(copy_idb(site1, "rome", RENAME_RESOURCES + "DELETE FROM G_IS_LINK;"))
    for name, path in (("rome", rome), ("site2", site2), ("site1", site1)):
        add_idb(mart, name, f"sqlite:///{path}")
    namespaces = [get_namespace(mart.control, source_key) for source_key in (1, 2, 3)]
    assert namespaces[0] != namespaces[1] == namespaces[2]


def test_an_idb_that_was_empty_when_added_is_compared_once_it_has_rows(
    paris, paris_figures, tmp_path
):
    rome = copy_idb(paris, "rome", RENAME_RESOURCES)
    filled_path = shutil.copy(rome, tmp_path / "filled.db")
    with closing(sqlite3.connect(rome)) as connection:
        table_names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        script = "".join(f"DELETE FROM {name};" for (name,) in table_names)
    edit_idb(rome, script)
    mart = build_mart(tmp_path / "mart", paris, rome)
    shutil.copy(filled_path, rome)
    run_cycle(mart)
    assert get_figures(mart) == paris_figures + get_renamed_figures(paris_figures)


def test_an_ha_set_refuses_a_member_of_another_configuration(paris, tmp_path):
    mart = create_mart(tmp_path / "mart")
    add_idb(mart, "a", f"sqlite:///{paris}", "pair")
    with pytest.raises(MartError, match="configurations differ"):
        add_idb(mart, "b", f"sqlite:///{copy_idb(paris, 'b', RENAME_RESOURCES)}", "pair")


@pytest.mark.parametrize("has_same_ids", [True, False])
def test_a_format_1_mart_that_merged_two_configurations_is_corrected(
    format_1_release, paris, paris_figures, tmp_path, has_same_ids
):
    rome, home = copy_idb(paris, "rome", RENAME_RESOURCES), tmp_path / "mart"
    if not has_same_ids:
        replace_ids(rome)
    format_1_release.run_command(home, "init", "--time-zone", "UTC")
    for path in (paris, rome):
        format_1_release.run_command(home, "source", "add", path.stem, f"sqlite:///{path}")
    format_1_release.run_command(home, "run")
    mart = Mart(home, migrating=True)
    invoke_cli(mart.home, "migrate")
    run_cycle(mart := Mart(home))
    assert get_figures(mart) == paris_figures + get_renamed_figures(paris_figures)
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") == 22
