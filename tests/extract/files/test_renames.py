"""A renamed queue or agent keeps its key, its options and its history."""

import pytest

from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.maintenance.doctor import run_diagnostics
from infomart_assets.pipeline.maintenance.migrate import migrate_mart
from infomart_assets.serving.status.summary import get_status
from infomart_assets.serving.status.unmatched_options import list_unmatched_options
from tests.support.aggregates import assert_matches_engine
from tests.support.call_tables import generate_calls, load_calls
from tests.support.figures import assert_figures_equal, get_figures
from tests.support.files import load_content
from tests.support.marts import (
    build_mart,
    create_mart,
    edit_idb,
    query_rows,
    query_totals,
    query_value,
)
from tests.support.scripted import T0, Idb

pytestmark = pytest.mark.slow

THRESHOLDS, SIXTY_SECONDS = "agg-gim-thld-QUEUE-IXN", "5,60,60,5,60,60"
CALLS = generate_calls(60, (T0, T0 + 2 * 86_400), ("100", "200"), ("7", "8"))
OPTIONS = {
    f"{THRESHOLDS}.queue:100": SIXTY_SECONDS,
    "gim-etl-queue-100.q-answer-threshold": 25,
    "ucce-call-type-5001.devices": "100",
    "ucce-call-type-5001.service-level-threshold": 45,
}
_FACTS_SQL = """SELECT m.MEDIATION_SEGMENT_ID, m.RESOURCE_KEY, ANSWER_THRESHOLD,
                       INTERACTION_RESOURCE_ID, r.RESOURCE_KEY
                FROM MEDIATION_SEGMENT_FACT m
                JOIN INTERACTION_RESOURCE_FACT r ON INTERACTION_RESOURCE_ID = IXN_RESOURCE_ID
                ORDER BY 1"""
_RESTATEMENTS_SQL = "SELECT COUNT(*) FROM CTL_RESTATEMENT"


def write_names(mart, names):
    path = mart.home.parent / "names.csv"
    path.write_text("id,name\n" + "".join(f"{key},{name}\n" for key, name in names.items()))
    return path


def load_with_names(mart, names):
    """Loads the calls again with `names`."""
    path, mapping = mart.home.parent / "input", mart.home.parent / "desk.toml"
    list(load_files(mart, [path], "calls", mapping, names=write_names(mart, names)))
    run_cycle(mart)


def count_answers(queue, seconds):
    return sum(call.queue == queue and call.agent != "" and call.wait <= seconds for call in CALLS)


def get_answers_in_time(mart):
    sums = query_totals(mart, "AG2_QUEUE_YEAR", ["ACCEPTED_THR"])
    return {name: measures["ACCEPTED_THR"] for name, measures in sums.items()}


def build_threshold_mart(home, options):
    mart = create_mart(home, options=options)
    load_calls(mart, CALLS, "desk")
    run_cycle(mart)
    return mart


def test_renames_keep_keys_ids_and_options_and_restate_nothing(tmp_path):
    mart = build_threshold_mart(tmp_path / "mart", OPTIONS)
    expected_facts = query_rows(mart, _FACTS_SQL)
    intervals_sql = "SELECT CallTypeID, SUM(ServiceLevelCalls) FROM Call_Type_Interval GROUP BY 1"
    expected_intervals = sorted(query_rows(mart, intervals_sql))
    for names in (
        {"100": "Sales", "200": "Support", "7": "Ann", "8": "Bob"},
        {"100": "Retail", "200": "Support", "7": "Anne"},
        {"100": "Support", "200": "Retail", "7": "Bob", "8": "Anne"},
        {"100": "100", "200": "200", "7": "7"},
    ):
        load_with_names(mart, names)
        assert get_answers_in_time(mart) == {
            names["100"]: count_answers("100", 60),
            names["200"]: count_answers("200", 15),
        }
        assert names["7"] in query_totals(mart, "AG2_AGENT_DAY", ["ACCEPTED"])
        assert query_rows(mart, _FACTS_SQL) == expected_facts
        assert sorted(query_rows(mart, intervals_sql)) == expected_intervals
        assert query_value(mart, _RESTATEMENTS_SQL) == 0
        assert list_unmatched_options(mart) == []


def test_an_option_holds_under_a_new_or_an_intermediate_name(tmp_path):
    mart = build_threshold_mart(tmp_path / "mart", {f"{THRESHOLDS}.queue:O'Neil": SIXTY_SECONDS})
    expected_message = f"{THRESHOLDS}.queue:O'Neil matches no queue named \"O'Neil\""
    assert get_status(mart)["unmatched_options"][0].startswith(expected_message)
    assert any(text.startswith(expected_message) for _, _, text in run_diagnostics(mart))
    for name in ("O'Neil", "Retail"):
        load_with_names(mart, {"100": name})
        assert get_answers_in_time(mart)[name] == count_answers("100", 60)
        assert get_status(mart)["unmatched_options"] == []
    assert_matches_engine(mart, directory=tmp_path)
    load_with_names(mart, {"200": "O'Neil"})
    assert get_answers_in_time(mart) == {
        "Retail": count_answers("100", 15),
        "O'Neil": count_answers("200", 60),
    }


def test_a_current_name_can_stand_for_its_id(tmp_path):
    mart = build_threshold_mart(tmp_path / "mart", {f"{THRESHOLDS}.queue:100": SIXTY_SECONDS})
    expected_facts = query_rows(mart, _FACTS_SQL)
    swap = {"Retail": "Support", "Support": "Retail"}
    for names, first_name, second_name in (
        ({"100": "Sales", "200": "Support"}, "Sales", "Support"),
        ({"Sales": "Retail"}, "Retail", "Support"),
        (swap, "Support", "Retail"),
        (swap, "Support", "Retail"),
    ):
        load_with_names(mart, names)
        assert get_answers_in_time(mart) == {
            first_name: count_answers("100", 60),
            second_name: count_answers("200", 15),
        }
    assert query_rows(mart, _FACTS_SQL) == expected_facts
    assert query_value(mart, _RESTATEMENTS_SQL) == 0


def test_two_ids_with_one_name_are_merged_and_can_be_separated(tmp_path):
    mart = build_threshold_mart(tmp_path / "mart", {})
    expected_facts = query_rows(mart, _FACTS_SQL)
    names = {"100": "Sales", "200": "Sales", "7": "8"}
    load_with_names(mart, names)
    clean_mart = create_mart(tmp_path / "clean")
    load_with_names(clean_mart, names)
    assert_figures_equal(get_figures(mart), get_figures(clean_mart))
    assert query_value(mart, "SELECT COUNT(DISTINCT RESOURCE_KEY) FROM AG2_QUEUE_DAY") == 1
    assert query_value(mart, _RESTATEMENTS_SQL) == 0
    load_with_names(mart, {"100": "Retail", "200": "Support", "7": "Ann"})
    key_pairs = [(queue, agent) for _, queue, _, _, agent in query_rows(mart, _FACTS_SQL)]
    assert sorted(key_pairs) == sorted((queue, agent) for _, queue, _, _, agent in expected_facts)


def test_a_renamed_asterisk_member_keeps_its_sessions_and_skill_group(tmp_path):
    log_lines = (
        (0, "MANAGER|600|PJSIP/1|ADDMEMBER|"),
        (10, "A|600|NONE|ENTERQUEUE||555|1"),
        (40, "A|600|PJSIP/1|CONNECT|30|x|2"),
        (100, "A|600|PJSIP/1|COMPLETECALLER|30|60|1"),
        (900, "MANAGER|600|PJSIP/1|REMOVEMEMBER|"),
        (9000, "NONE|NONE|NONE|QUEUESTART|"),
    )
    log = "".join(f"{T0 + offset}|{line}\n" for offset, line in log_lines)
    options = {f"{THRESHOLDS}.queue:600": SIXTY_SECONDS, "ucce-skill-group-9.agents": "PJSIP/1"}
    mart, clean_mart = (create_mart(tmp_path / name, options=options) for name in ("mart", "clean"))
    load_content(mart, log, "asterisk")
    run_cycle(mart)
    members_sql = """SELECT SkillTargetID, SkillGroupSkillTargetID, SUM(LoggedOnTime)
                     FROM Agent_Skill_Group_Interval GROUP BY ALL ORDER BY ALL"""
    expected_members = query_rows(mart, members_sql)
    for target_mart in (mart, clean_mart):
        names_file = write_names(target_mart, {"600": "Sales", "PJSIP/1": "Ann"})
        load_content(target_mart, log, "asterisk", names=names_file)
        run_cycle(target_mart)
    assert_figures_equal(get_figures(mart), get_figures(clean_mart))
    assert get_answers_in_time(mart) == {"Sales": 1}
    assert query_rows(mart, members_sql) == expected_members
    assert query_value(mart, _RESTATEMENTS_SQL) == 0


def test_a_queue_renamed_in_an_idb_keeps_its_options(tmp_path):
    idb = Idb()
    queue_party = idb.add_party(idb.add_inbound("call", 0, 90), "Q1", "waits 0", 30)
    idb.add_party("call", "A", "rings 30, talks 33", 90, queue_party)
    path = idb.write(tmp_path / "idb.db")
    options = {
        f"{THRESHOLDS}.queue:Q1": SIXTY_SECONDS,
        f"{THRESHOLDS}.tenant:Test": "5,1,1,5,1,1",
        "gim-etl-queue-Q1.q-answer-threshold": 25,
        "agg-gim-thld-AGENT-IXN.tenant:Acme": "100",
    }
    mart = build_mart(tmp_path / "mart", path, options=options)
    expected_facts = query_rows(mart, _FACTS_SQL)
    assert query_value(mart, "SELECT SUM(SHORT) FROM AG2_AGENT_DAY") == 0
    edit_idb(path, "UPDATE GC_ENDPOINT SET DN = 'Sales' WHERE DN = 'Q1'")
    edit_idb(path, "UPDATE GC_TENANT SET NAME = 'Acme'")
    run_cycle(mart)
    assert query_rows(mart, _FACTS_SQL) == expected_facts
    for target_mart in (mart, build_mart(tmp_path / "clean", path, options=options)):
        assert get_answers_in_time(target_mart) == {"Sales": 1}
        assert query_value(target_mart, "SELECT ANSWER_THRESHOLD FROM MEDIATION_SEGMENT_FACT") == 25
        assert query_value(target_mart, "SELECT SUM(SHORT) FROM AG2_AGENT_DAY") == 1
        (message,) = list_unmatched_options(target_mart)
        assert "no tenant named 'Test'" in message


@pytest.mark.parametrize(
    ("name", "option_value", "kind"),
    [
        (f"{THRESHOLDS}.switch:East", SIXTY_SECONDS, "switch"),
        (f"{THRESHOLDS}.Sales", SIXTY_SECONDS, "medium"),
        ("gim-etl-queue-Sales.link-msf-userdata", "true", "queue"),
        ("agg-populate-disable.tenant:102", "H_ID", "tenant"),
        ("ucce-skill-group-1.agents", "An*", "agent"),
    ],
)
def test_an_option_that_matches_nothing_is_named(mart, name, option_value, kind):
    mart.set_option(*name.split(".", 1), option_value)
    (message,) = list_unmatched_options(mart)
    assert message.startswith(f"{name} matches no {kind} named")


def test_a_chat_queue_keeps_its_key_after_a_migration(format_1_release, samples, tmp_path):
    home, files = tmp_path / "mart", sorted((samples / "genesys-cloud").glob("*.json"))
    queue_id = "a623d83c-96d7-4baa-af1f-d46ad6700d8b"
    format_1_release.run_command(home, "init", "--time-zone", "UTC")
    format_1_release.run_command(home, "load", *files, "--format", "genesys-cloud")
    format_1_release.run_command(home, "run")
    migrate_mart(home)
    mart = Mart(home)
    expected_facts = query_rows(mart, _FACTS_SQL)
    mart.set_option(THRESHOLDS, "queue:Web", SIXTY_SECONDS)
    for name in ("Web", "Chat"):
        names_file = write_names(mart, {queue_id: name})
        list(load_files(mart, files[:1], "genesys-cloud", names=names_file))
        run_cycle(mart)
        assert query_rows(mart, _FACTS_SQL) == expected_facts
        assert get_answers_in_time(mart)[name] == 1
    sql = """SELECT FORMER_NAMES FROM RESOURCE_FORMER_NAMES JOIN RESOURCE_ USING (RESOURCE_KEY)
             WHERE RESOURCE_SUBTYPE = 'InteractionQueue'"""
    assert query_value(mart, sql) == f'["Web", "{queue_id}"]'
