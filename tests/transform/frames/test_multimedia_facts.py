"""The multimedia builders on literal rows."""

import polars as pl

from infomart_assets.model.core import gidb
from infomart_assets.model.core.descriptors import encode_outcome, encode_role
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.model.core.fixed_rows import CHAT
from infomart_assets.model.core.multimedia import GM_F_USERDATA, GM_L_USERDATA
from infomart_assets.transform.facts.common.call_details import (
    build_virtual_queue_entries,
    collect_call_details,
)
from infomart_assets.transform.facts.common.handling_segments import build_handling_segments
from infomart_assets.transform.facts.multimedia.build import build_multimedia_facts
from infomart_assets.transform.facts.multimedia.calls import group_calls
from infomart_assets.transform.facts.multimedia.legs import build_legs
from infomart_assets.transform.facts.multimedia.mediation_segments import build_mediation_segments
from infomart_assets.transform.facts.multimedia.parties import build_parties
from infomart_assets.transform.facts.multimedia.rules import MediaRules
from infomart_assets.transform.facts.multimedia.source_rows import ThreadRows
from tests.support.frames import (
    CONNECTED,
    DEFAULT_OPTIONS,
    NO_STORED_FACTS,
    RINGING,
    DbidKeys,
    IdSequence,
    build_frame,
    build_no_wrap_ups,
    build_party_history,
    select_rows,
)

INBOUND, PLACE, INTERACTION_QUEUE = 2, 3, 4
QUEUE_KEY, ANN, BOB = 201, 7, 8
PARTY_COLUMNS = "PARTYID TYPE ENDPOINTID ENDPOINTDN AGENTID CREATED_TS TERMINATED_TS"
QUEUE = ("queue", INTERACTION_QUEUE, QUEUE_KEY, "Chats", None)
ANN_PARTY, BOB_PARTY = ("ann", PLACE, 1, "Desk 1", ANN), ("bob", PLACE, 2, "Desk 2", BOB)
ANN_ACCEPTS = [("ann", RINGING, 1020), ("ann", CONNECTED, 1026)]
RULES = MediaRules.from_options(DEFAULT_OPTIONS)


def build_chat_facts(end_ts, party_rows, history):
    """Returns the facts of one chat that starts at 1000. Literals replace the dimension keys."""
    call_columns = "CALLID CALLTYPE CREATED_TS TERMINATED_TS"
    rows = ThreadRows(
        calls=build_frame(gidb.G_CALL, call_columns, ("c1", INBOUND, 1000, end_ts)),
        parties=build_frame(gidb.G_PARTY, PARTY_COLUMNS, *party_rows, CALLID="c1"),
        history=build_party_history(*history),
        virtual_queues=gidb.G_VIRTUAL_QUEUE.create_empty(),
        user_data=gidb.G_USERDATA_HISTORY.create_empty(),
        beginnings=GM_F_USERDATA.create_empty(),
        endings=GM_L_USERDATA.create_empty(),
    )
    calls = group_calls(rows, {1: 2000}, RULES).with_columns(
        MEDIA_TYPE_KEY=CHAT, INTERACTION_TYPE_KEY=1, online=True, is_reply=False
    )
    parties, state_intervals = build_parties(calls, rows, RULES)
    parties = parties.with_columns(
        agent_key="AGENTID", device_key="ENDPOINTID", WORKBIN_KEY=pl.lit(None, pl.Int32)
    )
    legs = build_legs(parties, calls, RULES)
    queue_entries = build_virtual_queue_entries(
        rows.virtual_queues.lazy(), calls, DbidKeys(), RULES.voice
    )
    return build_multimedia_facts(
        calls,
        legs,
        build_handling_segments(legs, legs, state_intervals, build_no_wrap_ups(), RULES.voice),
        build_mediation_segments(legs, queue_entries, RULES),
        collect_call_details(rows.user_data.lazy(), "CALLID", "ADDED_TS", calls, RULES.voice),
        NO_STORED_FACTS,
        IdSequence().reserve,
        IdSequence().reserve,
    )


def test_an_accepted_chat_splits_into_queue_invitation_and_handling():
    facts = build_chat_facts(1300, [(*QUEUE, 1000, 1020), (*ANN_PARTY, 1020, 1300)], ANN_ACCEPTS)
    assert select_rows(facts.interactions, "START_TS END_TS") == [(1000, 1300)]
    columns = "RESOURCE_KEY MEDIATION_DURATION RING_DURATION TALK_DURATION TECHNICAL_DESCRIPTOR_KEY"
    assert select_rows(facts.resources, columns) == [
        (ANN, 20, 6, 274, encode_role("RoutedTo") + encode_outcome("Completed"))
    ]
    answered = encode_role("Received") + encode_outcome("Diverted", "AnsweredByAgent")
    columns = "RESOURCE_KEY MEDIATION_DURATION ONLINE_DURATION TECHNICAL_DESCRIPTOR_KEY"
    assert select_rows(facts.segments, columns) == [(QUEUE_KEY, 20, 20, answered)]


def test_an_agent_who_joins_while_another_stays_makes_a_conference():
    facts = build_chat_facts(
        1300,
        [(*QUEUE, 1000, 1020), (*ANN_PARTY, 1020, 1300), (*BOB_PARTY, 1100, 1300)],
        [*ANN_ACCEPTS, ("bob", RINGING, 1100), ("bob", CONNECTED, 1110)],
    )
    # From 1110, when Bob accepts, handling time counts as conference time for both.
    columns = "RESOURCE_KEY TALK_DURATION CONF_INIT_TALK_DURATION CONF_JOIN_TALK_DURATION"
    assert select_rows(facts.resources, columns) == [(ANN, 84, 190, 0), (BOB, 0, 0, 190)]
    assert facts.resources["TECHNICAL_DESCRIPTOR_KEY"].to_list() == [
        encode_role("RoutedTo") + encode_outcome("Conferenced"),
        encode_role("InConference", "ConferenceJoined") + encode_outcome("Completed"),
    ]


def test_an_open_chat_has_no_end_and_no_result():
    facts = build_chat_facts(None, [(*QUEUE, 1000, 1020), (*ANN_PARTY, 1020, None)], ANN_ACCEPTS)
    assert select_rows(facts.interactions, "START_TS END_TS") == [(1000, OPEN_END_TS)]
    assert select_rows(facts.resources, "RESOURCE_KEY END_TS TECHNICAL_DESCRIPTOR_KEY") == [
        (ANN, OPEN_END_TS, encode_role("RoutedTo") + encode_outcome("None"))
    ]
