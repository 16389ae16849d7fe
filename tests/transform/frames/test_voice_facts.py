"""`build_voice_facts` on literal rows."""

from infomart_assets.model.core import gidb
from infomart_assets.model.core.descriptors import encode_outcome, encode_role
from infomart_assets.transform.facts.common.rules import Rules
from infomart_assets.transform.facts.link_timeouts import LinkTimeoutPolicy
from infomart_assets.transform.facts.voice.build import build_voice_facts
from infomart_assets.transform.facts.voice.source_rows import CallRows
from tests.support.frames import (
    CONNECTED,
    DEFAULT_OPTIONS,
    HELD,
    NO_STORED_FACTS,
    QUEUED,
    RINGING,
    DbidKeys,
    IdSequence,
    build_frame,
    build_no_wrap_ups,
    build_party_history,
    select_rows,
)

INBOUND, INTERNAL_PARTY, EXTERNAL_PARTY, EXTENSION, ACD_QUEUE = 2, 1, 2, 1, 3
QUEUE_DBID, ANN, BOB = 201, 7, 8
PARTY_COLUMNS = (
    "PARTYID PARENTPARTYID TYPE ENDPOINTTYPE ENDPOINTID ENDPOINTDN AGENTID CREATED_TS TERMINATED_TS"
)
CUSTOMER = ("customer", None, EXTERNAL_PARTY, None, None, "555", None)
QUEUE = ("queue", None, INTERNAL_PARTY, ACD_QUEUE, QUEUE_DBID, "8000", None)
ANN_FROM_QUEUE = ("ann", "queue", INTERNAL_PARTY, EXTENSION, 501, "101", ANN)
BOB_FROM_ANN = ("bob", "ann", INTERNAL_PARTY, EXTENSION, 502, "102", BOB)
ENTERS_QUEUE = [("customer", CONNECTED, 1000), ("queue", QUEUED, 1000)]
ANSWERED_PARTIES = [(*CUSTOMER, 1000, 1100), (*QUEUE, 1000, 1012), (*ANN_FROM_QUEUE, 1012, 1100)]
ANSWERED_HISTORY = [*ENTERS_QUEUE, ("ann", RINGING, 1012), ("ann", CONNECTED, 1016)]


def build_facts(parties, history, stored=NO_STORED_FACTS, first_id=1):
    """Returns the facts of one inbound call from 1000 to 1100."""
    call_columns = "CALLID CALLTYPE CALLANI CREATED_TS TERMINATED_TS"
    rows = CallRows(
        calls=build_frame(gidb.G_CALL, call_columns, ("c1", INBOUND, "555", 1000, 1100)),
        parties=build_frame(gidb.G_PARTY, PARTY_COLUMNS, *parties, CALLID="c1").lazy(),
        history=build_party_history(*history).lazy(),
        virtual_queues=gidb.G_VIRTUAL_QUEUE.create_empty().lazy(),
        user_data=gidb.G_USERDATA_HISTORY.create_empty().lazy(),
        wrap_ups=build_no_wrap_ups(),
        links=gidb.G_IS_LINK.create_empty(),
    )
    facts, _ = build_voice_facts(
        rows,
        stored,
        DbidKeys(),
        IdSequence(first_id).reserve,
        IdSequence(first_id).reserve,
        Rules.from_options(DEFAULT_OPTIONS),
        LinkTimeoutPolicy(DEFAULT_OPTIONS),
    )
    return facts


def select_descriptors(facts):
    return facts["TECHNICAL_DESCRIPTOR_KEY"].to_list()


def test_an_answered_call_splits_into_queue_ring_talk_and_hold():
    hold = [("ann", HELD, 1040), ("ann", CONNECTED, 1055)]
    facts = build_facts(ANSWERED_PARTIES, [*ANSWERED_HISTORY, *hold])
    assert select_rows(facts.interactions, "SOURCE_ADDRESS START_TS END_TS") == [
        ("555", 1000, 1100)
    ]
    durations = "QUEUE_DURATION RING_DURATION TALK_DURATION HOLD_DURATION HOLD_COUNT"
    # Talk lasts from 1016 to 1040, and from 1055 to 1100.
    assert select_rows(facts.resources, f"RESOURCE_KEY {durations}") == [(ANN, 12, 4, 69, 15, 1)]
    assert select_descriptors(facts.resources) == [
        encode_role("DivertedTo") + encode_outcome("Completed")
    ]
    assert select_rows(facts.segments, "RESOURCE_KEY MEDIATION_DURATION") == [(QUEUE_DBID, 12)]
    assert select_descriptors(facts.segments) == [
        encode_role("Received") + encode_outcome("Diverted", "AnsweredByAgent")
    ]


def test_a_call_abandoned_in_the_queue_has_the_queue_as_its_resource():
    facts = build_facts([(*CUSTOMER, 1000, 1100), (*QUEUE, 1000, 1100)], ENTERS_QUEUE)
    abandoned = encode_role("Received") + encode_outcome(
        "CustomerAbandoned", "AbandonedWhileQueued"
    )
    columns = "RESOURCE_KEY MEDIATION_DURATION TECHNICAL_DESCRIPTOR_KEY"
    assert select_rows(facts.resources, columns) == [(QUEUE_DBID, 100, abandoned)]
    assert select_rows(facts.segments, columns) == [(QUEUE_DBID, 100, abandoned)]


def test_a_single_step_transfer_gives_each_agent_a_fact():
    facts = build_facts(
        [*ANSWERED_PARTIES[:2], (*ANN_FROM_QUEUE, 1012, 1050), (*BOB_FROM_ANN, 1050, 1100)],
        [*ANSWERED_HISTORY, ("bob", RINGING, 1050), ("bob", CONNECTED, 1053)],
    )
    assert select_rows(facts.resources, "RESOURCE_KEY RING_DURATION TALK_DURATION") == [
        (ANN, 4, 34),
        (BOB, 3, 47),
    ]
    assert select_descriptors(facts.resources) == [
        encode_role("DivertedTo") + encode_outcome("Transferred"),
        encode_role("ReceivedTransfer") + encode_outcome("Completed"),
    ]


def test_rebuilt_facts_keep_their_ids():
    first = build_facts(ANSWERED_PARTIES, ANSWERED_HISTORY, first_id=10)
    frames = (first.interactions, first.resources, first.segments)
    stored = {
        table: table.conform(frame) for table, frame in zip(NO_STORED_FACTS, frames, strict=True)
    }
    second = build_facts(ANSWERED_PARTIES, ANSWERED_HISTORY, stored, first_id=500)
    assert select_rows(second.resources, "INTERACTION_ID INTERACTION_RESOURCE_ID") == [(10, 10)]
    assert select_rows(second.segments, "INTERACTION_ID MEDIATION_SEGMENT_ID") == [(10, 11)]
