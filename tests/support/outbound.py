"""A scripted IDB with outbound campaigns."""

from tests.support.scripted import OUTBOUND, T0, Idb

ATTEMPTS = f"""
    SELECT CALL_ATTEMPT_ID, START_TS - {T0}, END_TS - {T0}, CALL_RESULT, DIALING_MODE_CODE,
           CONTACT_INFO, RESOURCE_NAME, CALLID, ATTEMPT_ORDINAL, CONTACT_COMPLETE_FLAG,
           OVERDIAL_FLAG, RECORD_FIELD_37, RECORD_FIELD_11
    FROM CONTACT_ATTEMPT_FACT JOIN CALL_RESULT USING (CALL_RESULT_KEY)
    JOIN DIALING_MODE USING (DIALING_MODE_KEY) JOIN RESOURCE_ USING (RESOURCE_KEY) ORDER BY 2"""
EXPECTED = [
    ("try1", 10, 20, "Busy", "PUSH_PREVIEW", "555", "NONE", None, 3, 0, 0, "X7", None),
    ("try2", 30, 40, "Dropped", "PUSH_PREVIEW", "555", "NONE", None, 4, 0, 1, "X7", None),
    ("try3", 50, 200, "Answer", "PUSH_PREVIEW", "556", "A", "call", 1, 1, 0, None, 41),
    ("bare", 300, 310, "UNKNOWN", "PUSH_PREVIEW", None, "NONE", None, None, 1, 0, None, None),
]


def build_outbound_idb():
    idb = Idb()
    idb.add("GC_CAMPAIGN", ID=7, TENANTID=101, NAME="Renewals")
    idb.add("GC_FIELD", ID=1, NAME="account")
    idb.add("GC_FIELD", ID=2, NAME="age")
    idb.add("GO_CAMPAIGN", SESSID="s", DIALMODE=8, TENANTID=101, CREATED_TS=-50_000)
    for guid, start, end, result in (
        ("chain", 0, 210, 33),
        ("bare", 300, 310, 999),
        ("unloaded", 400, 410, None),
        ("open", 500, None, 7),
    ):
        columns = {"SESSID": "s", "CAMPAIGNID": 7, "CALLINGLISTID": 8, "CALLRESULT": result}
        idb.add("GO_CHAIN", CHAINGUID=guid, **columns, CREATED_TS=start, TERMINATED_TS=end)
    for handle, number, attempt_count, field, value in (
        (1, "555", 4, 1, "X7"),
        (1, "555", 4, 2, "no number"),
        (2, "556", 1, 2, "41"),
    ):
        record = {"CHAINGUID": "chain", "RECORDHANDLE": handle, "LOADED_TS": 0}
        idb.add("GO_RECORD", **record, CONTACTINFO=number, ATTEMPTS=attempt_count)
        idb.add("GO_CUSTOM_FIELDS", **record, FIELDID=field, VALUE=value)
    for attempt, handle, start, end, result in (
        ("try1", 1, 10, 20, 6),
        ("try2", 1, 30, 40, 26),
        ("try3", 2, 50, 200, None),
    ):
        step = {"CHAINGUID": "chain", "RECORDHANDLE": handle, "CALLATTID": attempt}
        idb.add("GO_CHAINREC_HIST", **step, ADDED_TS=start)
        idb.add("GO_CHAINREC_HIST", **step, CALLRESULT=result, ADDED_TS=end)
    idb.add("GOX_CHAIN_CALL", CHAINGUID="chain", CALLID="call", CALLATTID="try3", ADDED_TS=60)
    for call in ("call", "by hand"):
        idb.add_call(call, OUTBOUND, 60, 190)
        idb.add_party(call, "A", "dials 60, talks 70", 190)
        idb.add_party(call, "556", "rings 60, talks 70", 190)
    idb.attach("call", "GSW_CALL_ATTEMPT_GUID", "try3", 60)
    return idb
