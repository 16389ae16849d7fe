"""The fact rows behind a metric sum to its value, and a note explains any difference."""

from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from infomart_assets.model.core.facts import INTERACTION_FACT, MEDIATION_SEGMENT_FACT
from infomart_assets.pipeline.jobs.etl_cycle import run_job
from infomart_assets.runtime.job_run import AGGREGATE, JobRun
from infomart_assets.runtime.purge import purge_table
from infomart_assets.runtime.sql import connect_duckdb
from infomart_assets.serving.explain.cell import Cell
from infomart_assets.serving.explain.explanation import open_explanation
from infomart_assets.serving.explain.fact_rows import FactRows
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from resources.errors import MartError
from resources.windows import Window, get_days_window
from tests.support.aggregates import DAY, build_segments, reopen_mart, store_facts
from tests.support.marts import build_mart, create_mart, query_value
from tests.support.morning import get_output_lines
from tests.support.scripted import T0, Idb
from tests.support.voice_flows import FLOWS

CUSTOM_OPTIONS = {
    "agg-gim-thld-AGENT-IXN.default": 60,
    "agg-gim-thld-QUEUE-ABN.default": ",".join(map(str, range(2, 40, 2))),
    "agg-gim-thld-QUEUE-ACC.default": ",".join(map(str, range(2, 40, 2))),
    "agg-feature.eServicesSM": "true",
    "agg-hierarchy-PLACE.based-on": "H_AGENT",
    "agg-hierarchy-PLACE.key-PLACE_KEY": "irf.PLACE_KEY",
    "agg-hierarchy-PLACE.measures": "ACCEPTED",
    "agg-hierarchy-PLACE.where": "online",
    "agg-measure-LEAST_GAIN.hierarchies": "H_PLACE",
    "agg-measure-LEAST_GAIN.when": "handled",
    "agg-measure-LEAST_GAIN.value": "irf.HOLD_DURATION - irf.TALK_DURATION",
    "agg-measure-LEAST_GAIN.roll-up": "min",
}


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    """A mart whose local midnight is in the busy hours, so calls and states span it."""
    directory = tmp_path_factory.mktemp("simulated")
    write_idb(f"sqlite:///{directory}/idb.db", Centre.from_volume(1500, 2, 3, date(2025, 12, 31)))
    rare_flows = Idb()
    for name, (script, _, _) in FLOWS.items():
        script(rare_flows, name)
    idbs = (directory / "idb.db", rare_flows.write(directory / "rare.db"))
    return build_mart(directory / "mart", *idbs, zone="Pacific/Auckland", options=CUSTOM_OPTIONS)


def explain_cell(mart, table, measure, *extra, **filters):
    with open_explanation(
        mart, [("table", table), ("measure", measure), *extra, *filters.items()]
    ) as explanation:
        return explanation.stored_value, explanation.query_rows().pl(), explanation.notes


@pytest.mark.slow
def test_the_rows_add_up_to_every_cell_of_every_measure_of_every_hierarchy(simulated):
    days = [
        get_days_window(day, day, simulated.zone) for day in (date(2026, 1, 1), date(2026, 3, 2))
    ]
    window = Window(days[0].start, days[1].end)
    snapshot, compared = simulated.lake.take_snapshot(), []
    for hierarchy in list_hierarchies(simulated.options):
        keys = hierarchy.key_names
        stored = pl.concat(snapshot.scan(hierarchy.tables["DAY"], day) for day in days).collect()
        assert stored.height, hierarchy.name
        for part in hierarchy.parts:
            with connect_duckdb(simulated) as connection:
                facts = FactRows(connection, snapshot, part, window)
                for measure in part.primary_measures:
                    fact_query = facts.build_value_query(Cell(hierarchy, "DAY", measure, days, {}))
                    total = getattr(pl.col("VALUE"), measure.roll_up.lower())()
                    actual = connection.sql(fact_query).pl().group_by(keys).agg(total)
                    cells = stored.select(*keys, VALUE=measure.name).group_by(keys).agg(total)
                    actual, cells = (
                        frame.filter(pl.col("VALUE") != 0) for frame in (actual, cells)
                    )
                    assert sorted(actual.rows()) == sorted(cells.rows()), (hierarchy.name, measure)
                    compared.append(cells.height)
    assert len(compared) > 450
    # The rest are 0 in this data, and no row is listed for them.
    assert sum(map(bool, compared)) > 0.65 * len(compared)


@pytest.mark.parametrize(
    ("table", "measure", "asked", "where"),
    [
        ("AG2_QUEUE_YEAR", "ENTERED", "at=2026 medium=chat", "YEAR = 2026 AND MEDIA_TYPE_KEY = 3"),
        ("agt_queue_grp_day", "accepted_time_max", "at=2026-01", "DAY LIKE '2026-01%'"),
        ("AG2_AGENT_QUEUE_DAY", "HOLD", "at=2025-12-31 to=2026-01-01", "DAY < '2026-01-02'"),
        ("AG2_AGENT_CAMPAIGN_MONTH", "PREVIEW_TIME", "at=2026-01-17", "YEAR = 2026"),
        ("AG2_CAMPAIGN_QRTR", "ATTEMPTS", "at=2026-02", "YEAR = 2026"),
        ("AG2_ID_HOUR", "FINISH_TIME", "at=2025-12-31T23:10", "CAL_DATE = '2025-12-31 23:00'"),
        ("AG2_PLACE_DAY", "LEAST_GAIN", "at=2026-01-01", "DAY = '2026-01-01'"),
        (
            "AG2_I_SESS_STATE_HOUR",
            "ACTIVE_TIME",
            "at=2026-01-01T01:00 at=2026-01-01T03:00"
            " MEDIA_TYPE_KEY=1 MEDIA_TYPE_KEY=2 medium=Voice",
            "CAL_DATE IN ('2026-01-01 01:00', '2026-01-01 03:00') AND MEDIA_TYPE_KEY = 1",
        ),
    ],
)
def test_a_cell_as_it_is_asked_for(simulated, table, measure, asked, where):
    roll_up = {"accepted_time_max": "max", "LEAST_GAIN": "min"}.get(measure, "sum")
    days = "SELECT *, CAL_YEAR_NUM AS YEAR, LABEL_YYYY_MM_DD AS DAY FROM DATE_TIME"
    sql = f"SELECT {roll_up}({measure}) FROM {table} JOIN ({days}) USING (DATE_TIME_KEY)"
    expected = query_value(simulated, f"{sql} WHERE {where}")
    metric_value, rows, _ = explain_cell(
        simulated, table, measure, *(pair.split("=") for pair in asked.split())
    )
    assert expected and metric_value == expected == getattr(rows["VALUE"], roll_up)()
    assert roll_up == "sum" or rows["VALUE"][0] == expected


def test_pages_hold_each_row_once(simulated):
    parameters = {"table": "AG2_AGENT_GRP_DAY", "measure": "HOLD", "at": "2026"}
    with open_explanation(simulated, parameters.items()) as explanation:
        pages = [explanation.query_rows(page).pl() for page in range(1, explanation.page_count + 1)]
        assert len(pages) > 1 and len(pages[0]) == 100
        assert_frame_equal(pl.concat(pages), explanation.query_rows().pl())
        with pytest.raises(MartError, match="the last is"):
            explanation.query_rows(explanation.page_count + 1)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"table": "AG2_QUEU_DAY"}, "Did you mean AG2_QUEUE_DAY"),
        ({"measure": "ENTERD"}, "Did you mean ENTERED"),
        ({"at": ""}, "`at` is missing"),
        ({"at": "2026-02-30"}, "is not a period"),
        ({"at": "0001-01-01T00:00"}, "is not a period"),
        ({"to": "2025"}, "before it begins"),
        ({"queue": "x' OR 1=1"}, "There is no queue"),
        ({"agent": "agent00001"}, "cannot be filtered by agent"),
        ({"RESOURCE_KEY": "1) OR (1=1"}, "takes a whole number"),
        ({"PLACE_KEY": "1"}, "has no key PLACE_KEY"),
        ({"seconds": "900"}, "only for a _SUBHR table"),
    ],
)
def test_bad_input_is_refused(simulated, wrong, message):
    with pytest.raises(MartError, match=message):
        explain_cell(
            simulated, **{"table": "AG2_QUEUE_DAY", "measure": "ENTERED", "at": "2026"} | wrong
        )


def test_it_says_why_the_rows_do_not_add_up(tmp_path):
    def explain_short_abandons(mart, at="2026-03-02", level="DAY", **extra):
        metric_value, rows, notes = explain_cell(
            mart, f"AG2_QUEUE_{level}", "ABANDONED_SHORT", at=at, **extra
        )
        return metric_value, rows.height, " ".join(notes)

    mart = create_mart(
        tmp_path / "mart", options={"agg-gim-thld-QUEUE-IXN.default": "10,9,9,9,9,9"}
    )
    store_facts(mart, MEDIATION_SEGMENT_FACT=build_segments(0, 1000, 40 * DAY))
    assert explain_short_abandons(mart) == (2, 2, "")
    assert explain_short_abandons(mart, str(T0), "SUBHR") == (2, 2, "")
    assert explain_short_abandons(mart, str(T0), "SUBHR", seconds="900") == (1, 1, "")

    store_facts(mart, aggregate=False, MEDIATION_SEGMENT_FACT=build_segments(5, first_id=4))
    metric_value, rows, notes = explain_short_abandons(mart)
    assert (metric_value, rows) == (2, 3) and "Aggregation is pending" in notes
    metric_value, rows, notes = explain_short_abandons(mart, "2026-04-11")
    assert (metric_value, rows) == (1, 1) and "Aggregation is pending" not in notes
    run_job(mart, AGGREGATE)

    metric_value, rows, notes = explain_short_abandons(
        reopen_mart(mart, {"agg-gim-thld-QUEUE-IXN.default": "9,9,9,9,9,9"})
    )
    assert (metric_value, rows) == (3, 0) and "Options have changed" in notes

    # Another month's files are not even opened.
    mart = reopen_mart(mart, {"agg-gim-thld-QUEUE-IXN.default": "10,9,9,9,9,9"})
    for file in mart.lake.take_snapshot().list_files(
        MEDIATION_SEGMENT_FACT, Window(T0 + 35 * DAY, 2**31)
    ):
        (mart.home / "lake" / file.path).write_bytes(b"")
    assert explain_short_abandons(mart) == (3, 3, "")

    with JobRun(mart, "purge") as job:
        job.transact(lambda transaction: purge_table(transaction, MEDIATION_SEGMENT_FACT, T0 + 900))
    metric_value, rows, notes = explain_short_abandons(mart)
    assert (metric_value, rows) == (3, 1) and "Facts before 2026-03-02 09:15:00 are purged" in notes
    with JobRun(mart, "purge") as job:
        job.transact(lambda transaction: purge_table(transaction, INTERACTION_FACT, T0))
    with pytest.raises(MartError, match="Interactions before 2026-03-02 09:00:00 are purged"):
        get_output_lines(mart, "trace", 1)


def test_a_measure_that_the_source_lacks_is_not_shown_as_zero(tmp_path, samples):
    mart, lines = (
        create_mart(tmp_path / "mart"),
        (samples / "anonymous-bank/1999-01.txt").read_text(),
    )
    (tmp_path / "bank.txt").write_text("\n".join(lines.splitlines()[:50]))
    get_output_lines(mart, "load", tmp_path / "bank.txt", "--format", "anonymous-bank")
    output_lines = get_output_lines(mart, "explain", "AG2_AGENT_YEAR", "HOLD_TIME", "--at", 1999)
    assert output_lines[0].endswith("= not available") and any(
        "cannot supply" in line for line in output_lines
    )
