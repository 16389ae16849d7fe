"""Users' assets, the resource and the workspace of `infomart up`."""

import json
import runpy

import dagster as dg
import pytest

from infomart_assets.model.core.home import HOME_VARIABLE
from infomart_assets.orchestration import workspace
from infomart_assets.orchestration.commit_reporting import report_partitions
from infomart_assets.orchestration.mart_resource import MartResource
from resources.errors import MartError
from tests.support.daily_calls import DailyCalls, format_day
from tests.support.definitions import create_instance
from tests.support.user_asset import ASSET, install_example, read_report


@pytest.fixture(scope="module")
def resource(tmp_path_factory):
    mart = DailyCalls(tmp_path_factory.mktemp("calls"), [0, 1, 1]).mart
    return MartResource(home=str(mart.home))


@pytest.mark.slow
def test_the_manuals_asset_is_rebuilt_after_late_data(tmp_path, monkeypatch):
    calls = DailyCalls(tmp_path, [0, 1, 2])
    monkeypatch.setenv(HOME_VARIABLE, str(calls.mart.home))
    example = runpy.run_path(install_example(calls.mart.home, tmp_path, is_merged=True))
    definitions = example["defs"]
    dg.Definitions.validate_loadable(definitions)

    with create_instance(tmp_path / "instance") as instance:
        _, cursor = report_partitions(calls.mart.home, instance, None)
        evaluation = dg.evaluate_automation_conditions(definitions, instance)
        assert evaluation.total_requested == 0

        calls.load_calls([0, 2])
        report_partitions(calls.mart.home, instance, cursor)
        evaluation = dg.evaluate_automation_conditions(
            definitions, instance, cursor=evaluation.cursor
        )
        assert evaluation.get_requested_partitions(dg.AssetKey(ASSET)) == {
            format_day(0),
            format_day(2),
        }
    dg.materialize([example[ASSET]], resources=definitions.resources, partition_key=format_day(0))
    assert read_report(tmp_path, format_day(0)) == [("Q1", 2, 2)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "day_index", "expected"),
    [
        ("AG2_QUEUE_DAY", 1, 2),
        ("agt_queue_hour", 0, 1),
        ("AG2_QUEUE_MONTH", 1, 3),
        ("AG2_QUEUE_DAY", None, 3),
    ],
)
def test_read_table_returns_the_rows_of_a_partition(resource, name, day_index, expected):
    time_window = None
    if day_index is not None:
        time_window = resource.build_daily_partitions().time_window_for_partition_key(
            format_day(day_index)
        )
    assert resource.read_table(name, time_window)["ENTERED"].sum() == expected


@pytest.mark.slow
def test_the_resource_binds_parameters_and_names_a_mistyped_table(resource):
    sql = "SELECT RESOURCE_TYPE_CODE FROM RESOURCE_ WHERE RESOURCE_NAME = ?"
    assert resource.query(sql, ["Q1"]).item() == "QUEUE"
    with pytest.raises(dg.Failure, match="AG2_QUEUE_DAY"):
        resource.read_table("AG2_QUEUE_DAYS")


def test_a_mistyped_home_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv(HOME_VARIABLE, str(tmp_path / "mrat"))
    with pytest.raises(MartError, match=r"There is no mart in .*mrat"):
        runpy.run_module("infomart_assets.definitions")
    with pytest.raises(MartError, match="There is no mart"):
        MartResource(home=dg.EnvVar(HOME_VARIABLE)).build_daily_partitions()
    monkeypatch.delenv(HOME_VARIABLE)
    with pytest.raises(MartError, match=f"{HOME_VARIABLE} is not set"):
        MartResource(home=dg.EnvVar(HOME_VARIABLE)).get_home()


@pytest.mark.parametrize("is_merged", [False, True])
def test_the_users_workspace_is_kept(tmp_path, is_merged):
    install_example(tmp_path, tmp_path, is_merged)
    content = (tmp_path / "dagster" / "workspace.yaml").read_text()
    path = workspace.prepare_user_workspace(tmp_path / "dagster")
    assert (path.read_text(), workspace.replaces_mart_location(path)) == (content, is_merged)


def test_a_new_workspace_and_one_of_format_1_leave_the_mart_to_its_code_server(tmp_path):
    path = workspace.prepare_user_workspace(tmp_path)
    assert not workspace.replaces_mart_location(path)
    location = {"host": "127.0.0.1", "port": 1, "location_name": "infomart"}
    path.write_text(json.dumps({"load_from": [{"grpc_server": location}]}))
    assert not workspace.replaces_mart_location(path)


@pytest.mark.parametrize(
    "content", ["", "load_from: [", "load_from:\n  - python_fiel: a.py", "- a"]
)
def test_an_invalid_workspace_is_named(tmp_path, content):
    (path := tmp_path / "workspace.yaml").write_text(content)
    with pytest.raises(MartError, match=r"workspace\.yaml is not a valid"):
        workspace.replaces_mart_location(path)
