"""Masking and forgetting a number that comes in each kind of source."""

import json
import time

import polars as pl
import pytest
from click.testing import CliRunner

from infomart_assets.cli import manage
from infomart_assets.cli.main import infomart
from infomart_assets.extract.iwd.servers import INTERACTIONS, add_server
from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.mart import Mart
from infomart_assets.model.catalog.catalog import OPTIONS
from infomart_assets.model.catalog.masking import build_masks
from infomart_assets.model.core.gidb import G_CALL, G_USERDATA_HISTORY
from infomart_assets.model.core.outbound import GO_CUSTOM_FIELDS
from infomart_assets.model.iwd.fields import EVENTS
from infomart_assets.pipeline.jobs.etl_cycle import refresh_tasks, run_job
from infomart_assets.pipeline.maintenance.backup import create_backup, restore_backup
from infomart_assets.pipeline.maintenance.doctor import run_diagnostics
from infomart_assets.pipeline.maintenance.forget import erase_value
from infomart_assets.pipeline.maintenance.migrate import migrate_mart
from infomart_assets.runtime.job_run import EXTRACT, TRANSFORM
from infomart_assets.streams.load import load_records
from resources.errors import ConflictError, MartError
from resources.options import Options, write_option
from resources.transaction import Transaction
from resources.windows import DAY
from tests.support.cli import invoke_cli
from tests.support.contents import find_tables_containing
from tests.support.files import load_content
from tests.support.interaction_server import InteractionServer, generate_tasks
from tests.support.marts import create_mart, query_rows

pytestmark = [pytest.mark.slow, pytest.mark.delta_logs]

CALLER, CENTRE = "+14155550123", "+18005550199"
NATIONAL_NUMBER = CALLER[-10:]
START, END = "2026-03-02T09:00:00Z", "2026-03-02T09:01:00Z"
ATTRIBUTES = {"Callback": CALLER, "CustomerPhone": CALLER[2:], "CaseID": "20260302001"}
CONTACT = {
    "ContactId": "c1",
    "Channel": "VOICE",
    "InitiationMethod": "INBOUND",
    "InitiationTimestamp": START,
    "DisconnectTimestamp": END,
    "Queue": {"Name": "Sales", "EnqueueTimestamp": START, "Duration": 60},
    "CustomerEndpoint": {"Address": CALLER},
    "SystemEndpoint": {"Address": CENTRE},
    "Attributes": ATTRIBUTES,
}
SESSION = {
    "mediaType": "voice",
    "ani": f"tel:{CALLER}",
    "dnis": f"tel:{CENTRE}",
    "segments": [
        {"segmentType": "interact", "segmentStart": START, "segmentEnd": END, "queueId": "q"}
    ],
}
CONVERSATION = {
    "conversationId": "g1",
    "conversationStart": START,
    "conversationEnd": END,
    "originatingDirection": "inbound",
    "participants": [
        {
            "participantId": purpose,
            "purpose": purpose,
            "sessions": [SESSION],
            "attributes": ATTRIBUTES,
        }
        for purpose in ("customer", "acd")
    ],
}
FILES = {
    "amazon-connect": json.dumps(CONTACT),
    "genesys-cloud": json.dumps(CONVERSATION),
    "asterisk": f"1772442000|1772442000.1|sales|NONE|ENTERQUEUE||{CALLER}|1\n"
    "1772442060|1772442000.1|sales|NONE|ABANDON|1|1|60\n"
    f"soon|1772442000.2|sales|NONE|ENTERQUEUE||{CALLER}|1\n",
}
MASKING = Options(OPTIONS, {"infomart": {"masked-caller-digits": 4}})
ADDRESSES = "SELECT SOURCE_ADDRESS, TARGET_ADDRESS FROM INTERACTION_FACT ORDER BY 2"


def load_all(mart, directory):
    for kind, content in FILES.items():
        (directory / kind).write_text(content)
        list(load_files(mart, [directory / kind], kind))


def test_a_masked_number_reaches_no_file(tmp_path):
    mart = create_mart(tmp_path / "mart", options={"infomart.masked-caller-digits": 4})
    load_all(mart, tmp_path)
    run_job(mart, TRANSFORM)
    assert find_tables_containing(mart, NATIONAL_NUMBER) == set()
    assert query_rows(mart, ADDRESSES) == [
        ("+1415555xxxx", target) for target in (CENTRE, CENTRE, None)
    ]
    attached = "SELECT DISTINCT KEYNAME, VALUE FROM GIDB_G_USERDATA_HISTORY"
    expected = ATTRIBUTES | {"Callback": "+1415555xxxx", "CustomerPhone": "415555xxxx"}
    assert set(query_rows(mart, attached)) >= set(expected.items())


def load_calls_without_ids(mart, name, *callers):
    mapping = mart.home.parent / "calls.toml"
    mapping.write_text('[columns]\nstart = "at"\ncaller = "from"\ntalk = "talk"\n')
    lines = "".join(f"{START},{caller},0\n" for caller in callers)
    return load_content(mart, f"at,from,talk\n{lines}", "calls", name, mapping_path=mapping)


def test_a_made_up_id_holds_no_masked_digit(tmp_path):
    mart = create_mart(tmp_path / "mart", options={"infomart.masked-caller-digits": 3})
    assert load_calls_without_ids(mart, "a", "+14155550789", "+14155550987").used == 2
    run_job(mart, TRANSFORM)
    assert find_tables_containing(mart, "789") == find_tables_containing(mart, "987") == set()
    assert query_rows(mart, ADDRESSES) == [("+14155550xxx", None)] * 2


@pytest.mark.parametrize("settings", [("0", "4"), ("4", "0")])
def test_a_call_without_an_id_counts_once_across_a_change_of_masking(mart, settings):
    for digits in settings:
        mart.set_option("infomart", "masked-caller-digits", digits)
        load_calls_without_ids(Mart(mart.home), f"export {digits}", CALLER, "+14155550987")
    run_job(mart, TRANSFORM)
    assert len(query_rows(mart, ADDRESSES)) == 2


@pytest.mark.parametrize("first", [[SESSION], []])
def test_a_number_that_is_called_back_is_masked(tmp_path, first):
    mart = create_mart(tmp_path / "mart", options={"infomart.masked-caller-digits": 4})
    callback_session = SESSION | {
        "mediaType": "voice" if first else "callback",
        "dnis": f"tel:{CALLER}",
    }
    customer = {"purpose": "customer", "sessions": [*first, callback_session]}
    load_content(mart, json.dumps(CONVERSATION | {"participants": [customer]}), "genesys-cloud")
    assert find_tables_containing(mart, NATIONAL_NUMBER) == set()
    assert "STG_CONVERSATION" in find_tables_containing(mart, "+1415555xxxx")


def test_a_streams_phone_numbers_are_masked_and_its_ids_are_not(tmp_path):
    columns = {"ID": "text", "ANI": "text", "CONTACT": "text", "ACCOUNT": "text"}
    options = {f"stream-fact-BOT_FACT.{name}": kind for name, kind in columns.items()}
    mart = create_mart(tmp_path / "mart", options={"infomart.masked-caller-digits": 4} | options)
    record = dict(zip(columns, ("+12345678", CALLER[2:], CALLER, "20260302001"), strict=True))
    load_records(mart, "BOT_FACT", [json.dumps(record | {"START_TS": START})])
    assert query_rows(mart, f"SELECT {', '.join(columns)} FROM BOT_FACT") == [
        ("+12345678", "415555xxxx", "+1415555xxxx", "20260302001")
    ]


@pytest.mark.parametrize(
    ("table", "given", "masked"),
    [
        (G_USERDATA_HISTORY, {"KEYNAME": "GSW_PHONE", "VALUE": "4155550123"}, "415555xxxx"),
        (G_USERDATA_HISTORY, {"KEYNAME": "OriginalANI", "VALUE": "4155550123"}, "415555xxxx"),
        (G_USERDATA_HISTORY, {"KEYNAME": "Revenue", "VALUE": "12000000"}, "12000000"),
        (G_USERDATA_HISTORY, {"KEYNAME": "CallbackTime", "VALUE": "1772442000"}, "1772442000"),
        (GO_CUSTOM_FIELDS, {"VALUE": f"tel:{CALLER}"}, "tel:+1415555xxxx"),
        (EVENTS, {"CUSTOMER": CALLER}, "+1415555xxxx"),
        (EVENTS, {"CUSTOMER": "20260302001"}, "20260302001"),
    ],
)
def test_a_sites_own_value_is_masked_if_its_name_or_prefix_makes_it_a_phone(table, given, masked):
    stored = table.conform(pl.DataFrame([given])).with_columns(build_masks(MASKING)[table.name])
    assert stored[list(given)[-1]].item() == masked


def test_a_forgotten_number_leaves_the_loaders_own_records_too(mart, tmp_path):
    load_all(mart, tmp_path)
    stalled = Transaction(mart.lake)
    stalled.append(G_CALL, pl.DataFrame({"CALLANI": CALLER, "CREATED_TS": 1_700_000_000}))
    assert find_tables_containing(mart, NATIONAL_NUMBER) >= {
        "STG_CONTACT",
        "STG_CONVERSATION",
        "STG_QUEUE_LOG_CALL",
        "STG_REJECTS",
    }
    assert not erase_value(mart, CALLER).substring_rows
    assert not erase_value(mart, CALLER[2:]).substring_rows
    with pytest.raises(ConflictError):
        stalled.commit()
    load_all(mart, tmp_path)
    assert find_tables_containing(mart, NATIONAL_NUMBER) == set()
    assert query_rows(mart, "SELECT COUNT(*), COUNT(DISTINCT CALLANI) FROM GIDB_G_CALL") == [(3, 1)]


@pytest.mark.parametrize(
    ("number", "masked"),
    [
        ("(415) 555-0123", "(415) 555-xxxx"),
        ("+44 20 7946 09 58", "+44 20 7946 xxxx"),
        ("sip:+14155550123@10.0.0.1", "sip:+1415555xxxx@10.0.0.1"),
        ("030/1234567 ", "030/123xxxx "),
        ('"4155550123" <4155550123>', '"415555xxxx" <415555xxxx>'),
        ("Flat 2 <sip:4155550123@192.168.100.200>", "Flat 2 <sip:415555xxxx@192.168.100.200>"),
        ("5550123", "555xxxx"),
        ("+4420794609xxxx", "+4420794609xxxx"),
        ("550123", "550123"),
        ("anonymous", "anonymous"),
        (None, None),
    ],
)
def test_both_ends_of_an_outbound_call_are_masked_in_any_spelling(number, masked):
    call = G_CALL.conform(pl.DataFrame({"CALLTYPE": [3], "CALLANI": number, "CALLDNIS": number}))
    assert call.select(build_masks(MASKING)[G_CALL.name]).row(0) == (masked, masked)


def test_tasks_are_forgotten_backed_up_and_checked(mart, tmp_path):
    tasks = generate_tasks(5, int(time.time()) - 2 * DAY, 3600)
    server = InteractionServer(f"sqlite:///{tmp_path}/server.db", tasks)
    add_server(mart, "ixn", {INTERACTIONS: server.url})
    server.advance_to(int(time.time()))
    refresh_tasks(mart, None)
    customer = f"customer-{tasks[0].id}"
    customer_query = (
        "SELECT CUSTOMER_ID FROM iwd.TASK_FACT JOIN iwd.CUSTOMER USING (CUSTOMER_KEY) ORDER BY 1"
    )
    assert (customer,) in (before := query_rows(mart, customer_query))
    with pytest.raises(MartError, match="centre's"):
        erase_value(mart, "completed")
    erase_value(mart, customer)
    assert find_tables_containing(mart, customer) == set()
    assert len(query_rows(mart, customer_query)) == len(before) == 5

    (mart.home / "accounts.ss").write_text('(aliases-for-account name: a password: "hush")')
    create_backup(mart, tmp_path / "backup")
    restored = restore_backup(tmp_path / "backup", tmp_path / "restored", None)
    assert query_rows(restored, customer_query) == query_rows(mart, customer_query)
    assert not (restored.home / "accounts.ss").exists()
    assert ("ok", "source ixn") in [finding[:2] for finding in run_diagnostics(mart)]
    (tmp_path / "server.db").unlink()
    assert ("FAULT", "source ixn") in [finding[:2] for finding in run_diagnostics(mart)]


SPELLINGS = ("4155550123 (Jo)", "(415) 555-0123", "SIP/4155550123-0000001a", "0014155550123#")
OTHER_CALLER = "+14155550999"


def load_spelled_calls(mart, name):
    """Loads one call for each of SPELLINGS, and one for OTHER_CALLER."""
    mapping_path = mart.home.parent / "calls.toml"
    mapping_path.write_text('[columns]\nid = "id"\nstart = "at"\ncaller = "from"\ntalk = "talk"\n')
    lines = "".join(
        f"{name}{index},{START},{caller},0\n"
        for index, caller in enumerate((*SPELLINGS, OTHER_CALLER))
    )
    load_content(mart, f"id,at,from,talk\n{lines}", "calls", name, mapping_path=mapping_path)


def get_source_addresses(mart):
    return sorted(row[0] for row in query_rows(mart, "SELECT SOURCE_ADDRESS FROM INTERACTION_FACT"))


def test_a_number_is_forgotten_in_each_spelling_stored_or_arriving_later(mart, tmp_path):
    load_spelled_calls(mart, "early")
    run_job(mart, TRANSFORM)
    commit_number = mart.lake.take_snapshot().commit_number
    output = invoke_cli(mart.home, "forget", CALLER, "--dry-run")
    assert "Would erase it from 4 rows of INTERACTION_FACT" in output
    assert mart.lake.take_snapshot().commit_number == commit_number

    invoke_cli(mart.home, "forget", CALLER, "--yes")
    load_spelled_calls(mart, "late")
    run_job(mart, TRANSFORM)
    assert (
        find_tables_containing(mart, NATIONAL_NUMBER)
        == find_tables_containing(mart, "555-0123")
        == set()
    )
    addresses = get_source_addresses(mart)
    assert (len(addresses), len(set(addresses)), addresses.count(OTHER_CALLER)) == (10, 5, 2)


def test_a_value_forgotten_in_format_1_stays_forgotten(format_1_release, tmp_path):
    home = tmp_path / "mart"
    format_1_release.run_command(home, "init", "--time-zone", "UTC")
    format_1_release.run_command(home, "forget", CALLER, "--yes")
    migrate_mart(home)
    erase_value(mart := Mart(home), CALLER[2:].replace("0123", "0999"))
    load_all(mart, tmp_path)
    assert find_tables_containing(mart, CALLER) == set()


def test_turning_masking_on_gives_the_rows_of_a_mart_that_always_masked(tmp_path, monkeypatch):
    options = {"user-data-dimension-PHONES.NUMBER": "CustomerPhone"}
    expected_mart = create_mart(
        tmp_path / "expected", options=options | {"infomart.masked-caller-digits": 4}
    )
    mart = create_mart(tmp_path / "mart", options=options)
    for loaded_mart in (expected_mart, mart):
        load_all(loaded_mart, tmp_path)
        load_spelled_calls(loaded_mart, "calls")
        run_job(loaded_mart, TRANSFORM)
    unmasked_addresses = get_source_addresses(mart)
    arguments = ["option", "set", "infomart.masked-caller-digits", "4"]
    preview = invoke_cli(mart.home, *arguments, "--dry-run")
    monkeypatch.setattr(manage, "needs_confirmation", lambda is_confirmed: not is_confirmed)
    declined = CliRunner().invoke(infomart, ["--home", str(mart.home), *arguments], input="n\n")
    assert declined.exit_code == 1 and "cannot be undone" in declined.output
    assert build_masks(Mart(mart.home).options) == {}
    write_option(mart.home / "infomart.toml", "infomart", "masked-caller-digits", "4")
    run_job(Mart(mart.home), EXTRACT)
    assert get_source_addresses(mart) == unmasked_addresses

    output = invoke_cli(mart.home, *arguments, "--yes")
    assert preview == output.replace("Masked", "Would mask") + "Nothing was changed.\n"
    assert (
        find_tables_containing(mart, NATIONAL_NUMBER)
        == find_tables_containing(mart, "555-0123")
        == set()
    )
    assert get_source_addresses(mart) == get_source_addresses(expected_mart)
    assert (CENTRE,) in query_rows(mart, "SELECT TARGET_ADDRESS FROM INTERACTION_FACT")


def test_a_number_is_erased_from_tables_and_columns_whose_options_are_removed(tmp_path):
    columns = ("BOT_FACT.ID", "BOT_FACT.ANI", "CHAT_SESSION_FACT.ANI")
    mart = create_mart(
        tmp_path / "mart", options={f"stream-fact-{name}": "text" for name in columns}
    )
    records = [
        json.dumps({"ID": name, "MEDIA_SERVER_IXN_GUID": name, "START_TS": START, "ANI": caller})
        for name, caller in (("a", CALLER), ("b", OTHER_CALLER))
    ]
    for table_name in ("BOT_FACT", "CHAT_SESSION_FACT"):
        load_records(mart, table_name, records)
    options_path = mart.home / "infomart.toml"
    options_text = options_path.read_text()
    options_path.write_text(options_text.partition("[stream-fact-")[0])
    erase_value(Mart(mart.home), CALLER)
    assert find_tables_containing(mart, NATIONAL_NUMBER) == set()
    options_path.write_text(options_text)
    for table_name in ("BOT_FACT", "CHAT_SESSION_FACT"):
        callers = query_rows(mart, f"SELECT ANI FROM {table_name} ORDER BY 1")
        assert [caller[:10] for (caller,) in callers] == [OTHER_CALLER[:10], "forgotten-"]
