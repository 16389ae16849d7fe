"""What each asset says about its columns, its code and its upstream tables."""

import linecache

import dagster as dg
import pytest

from infomart_assets.model.catalog.catalog import OPTIONS, build_catalog
from infomart_assets.model.catalog.column_derivations import derive_columns
from infomart_assets.orchestration.asset_specs import format_upstream_selection
from resources.options import Options
from tests.support.definitions import build_mart_definitions
from tests.support.marts import create_mart


@pytest.fixture(scope="module")
def mart(tmp_path_factory):
    return create_mart(tmp_path_factory.mktemp("specs") / "mart")


@pytest.fixture(scope="module")
def definitions(mart):
    return build_mart_definitions(mart)


@pytest.fixture(scope="module")
def specs(definitions):
    return {spec.key.to_user_string(): spec for spec in definitions.resolve_all_asset_specs()}


def get_description(spec, name):
    columns = spec.metadata["dagster/column_schema"].columns
    return next(column.description for column in columns if column.name == name)


def list_inputs(spec, name):
    deps = spec.metadata["dagster/column_lineage"].deps_by_column[name]
    return {f"{dep.asset_key.to_user_string()}.{dep.column_name}" for dep in deps}


def test_abandoned_gives_its_condition_and_source_columns(specs):
    assert get_description(specs["AG2_QUEUE_MONTH"], "ABANDONED").splitlines() == [
        "Given up while waiting.",
        "",
        "Counts the rows of MEDIATION_SEGMENT_FACT where `customer AND abandoned`.",
        "",
        "- `consult` = `td.RESOURCE_ROLE_CODE = 'RECEIVEDCONSULT'`",
        "- `customer` = `NOT consult`",
        "- `abandoned` = `td.TECHNICAL_RESULT_CODE IN ('CUSTOMERABANDONED', 'ABANDONED')`",
        "",
        "Source columns: TECHNICAL_DESCRIPTOR_KEY of MEDIATION_SEGMENT_FACT (`msf`);"
        " RESOURCE_ROLE_CODE, TECHNICAL_RESULT_CODE of TECHNICAL_DESCRIPTOR (`td`).",
    ]
    assert list_inputs(specs["AG2_QUEUE_MONTH"], "ABANDONED") == {"AG2_QUEUE_DAY.ABANDONED"}
    assert list_inputs(specs["AG2_QUEUE_SUBHR"], "ABANDONED") == {
        "MEDIATION_SEGMENT_FACT.TECHNICAL_DESCRIPTOR_KEY",
        "TECHNICAL_DESCRIPTOR.RESOURCE_ROLE_CODE",
        "TECHNICAL_DESCRIPTOR.TECHNICAL_RESULT_CODE",
    }


@pytest.mark.parametrize(
    ("table", "column", "expected"),
    [
        ("AG2_QUEUE_GRP_DAY", "ABANDONED_TIME_MAX", "the maximum of `msf.MEDIATION_DURATION` over"),
        ("AG2_QUEUE_ABN_DAY", "ABANDONED_STI_2", "MEDIATION_SEGMENT_FACT where `abandoned` and `"),
        ("AG2_I_AGENT_HOUR", "OFFERED", "the rows of INTERACTION_RESOURCE_FACT where"),
        ("AG2_I_AGENT_HOUR", "ENGAGE_TIME", "quarter-hour slices of IXN_RESOURCE_STATE_FACT"),
        ("AG2_QUEUE_DAY", "WORKBIN_KEY", "Equals `msf.WORKBIN_KEY`."),
        (
            "t_Call_Type_Interval",
            "TalkTime",
            "Sums `talk` over the rows where `(outcome = 'handled')`",
        ),
        ("TASK_CLASSIF_DELTA_YEAR", "NEW_TASK_COUNT", "where `EDGE = 1 AND FLOW = 'new'`"),
    ],
)
def test_each_kind_of_column_is_explained(specs, table, column, expected):
    assert expected in get_description(specs[table], column)


def test_column_lineage_names_only_columns_of_upstream_tables(mart, specs):
    tables = mart.catalog.tables
    for name, table in tables.items():
        lineage = specs[name].metadata.get("dagster/column_lineage", dg.TableColumnLineage({}))
        for deps in lineage.deps_by_column.values():
            for dep in deps:
                upstream_name = dep.asset_key.to_user_string()
                assert upstream_name in table.upstream
                assert dep.column_name in tables[upstream_name].schema


def test_custom_measures_are_explained_without_the_sub_hour_level():
    configured = {
        "agg-feature": {"materialize-subhour-in-db": "false"},
        "agg-measure-LONG_WAITS": {
            "hierarchies": "H_QUEUE",
            "when": "msf.MEDIATION_DURATION > 300",
        },
    }
    options = Options(OPTIONS, configured)
    derivations = derive_columns(options, build_catalog(options).aggregated)
    description, inputs = derivations["AG2_QUEUE_HOUR"]["LONG_WAITS"]
    assert "`msf.MEDIATION_DURATION > 300`" in description
    assert inputs == (("MEDIATION_SEGMENT_FACT", "MEDIATION_DURATION"),)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("AG2_QUEUE_MONTH", "queue = Hierarchy("),
        ("INTERACTION_FACT", "INTERACTION_FACT = "),
        ("GIDB_G_CALL", "G_CALL = "),
        ("AGR_SET", "AGR_SET = Table("),
    ],
)
def test_the_code_reference_is_the_declaration(specs, table, expected):
    declaration, _ = specs[table].metadata["dagster/code_references"].code_references
    assert (
        linecache.getline(declaration.file_path, declaration.line_number)
        .strip()
        .startswith(expected)
    )


def test_the_upstream_selection_leaves_out_the_dimensions(mart, definitions):
    selection = format_upstream_selection(mart.catalog.tables["AG2_QUEUE_MONTH"])
    keys = dg.AssetSelection.from_string(selection).resolve(definitions.resolve_asset_graph())
    names = {key.to_user_string() for key in keys}
    assert names >= {"GIDB_G_PARTY", "MEDIATION_SEGMENT_FACT", "AG2_QUEUE_DAY"}
    assert len(names) <= 20


def test_every_job_schedule_and_sensor_has_a_description(definitions):
    instigators = (*definitions.jobs, *definitions.schedules, *definitions.sensors)
    assert [item.name for item in instigators if not item.description] == []
