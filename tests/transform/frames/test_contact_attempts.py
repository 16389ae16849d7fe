"""`build_attempt_facts` on the literal rows of one chain."""

import polars as pl
import pytest

from infomart_assets.model.core import outbound
from infomart_assets.transform.facts.contact_attempts import ChainRows, build_attempt_facts
from tests.support.frames import build_frame, select_rows

BUSY, NO_ANSWER, DROPPED, ANSWER = 6, 7, 26, 33
PREDICTIVE, ANN = 1, 7


def build_facts(chain_result, attempt_count, history=(), calls=(), agent=None):
    """Returns the facts of a chain from 1000 to 2000. `attempt_count` is its record's ATTEMPTS."""

    def build_chain_rows(table, column_names, *rows):
        return build_frame(table, column_names, *rows, CHAINGUID="chain", RECORDHANDLE=1)

    chain_columns = "SESSID CALLRESULT CREATED_TS TERMINATED_TS"
    call_rows = build_chain_rows(outbound.GOX_CHAIN_CALL, "CALLATTID CALLID", *calls)
    rows = ChainRows(
        chains=build_chain_rows(outbound.GO_CHAIN, chain_columns, ("s1", chain_result, 1000, 2000)),
        sessions=build_frame(
            outbound.GO_CAMPAIGN, "SESSID DIALMODE TENANTID", ("s1", PREDICTIVE, 101)
        ),
        history=build_chain_rows(
            outbound.GO_CHAINREC_HIST, "CALLATTID CALLRESULT ADDED_TS", *history
        ),
        records=build_chain_rows(
            outbound.GO_RECORD, "CONTACTINFO ATTEMPTS", ("555", attempt_count)
        ),
        fields=outbound.GO_CUSTOM_FIELDS.create_empty().with_columns(column=pl.lit("")),
        calls=call_rows.with_columns(AGENTID=pl.lit(agent, pl.Int32)),
    )
    return build_attempt_facts(rows)


def test_each_attempt_is_a_fact_and_the_last_completes_the_chain():
    history = [("a1", None, 1000), ("a1", BUSY, 1005), ("a2", None, 1900), ("a2", None, 2000)]
    # The record was tried 3 times before this chain. The last attempt has the chain's result.
    facts = build_facts(ANSWER, 5, history, [("a2", "call")], ANN)
    columns = "START_TS END_TS CALL_RESULT_KEY ATTEMPT_ORDINAL CONTACT_COMPLETE_FLAG CALLID AGENTID"
    assert select_rows(facts, columns) == [
        (1000, 1005, BUSY, 4, False, None, None),
        (1900, 2000, ANSWER, 5, True, "call", ANN),
    ]
    assert select_rows(facts, "CONTACT_INFO DIALING_MODE_KEY") == [("555", PREDICTIVE)] * 2


def test_a_chain_with_a_result_but_no_history_is_one_attempt():
    columns = "CALL_ATTEMPT_ID START_TS END_TS CALL_RESULT_KEY ATTEMPT_ORDINAL"
    assert select_rows(build_facts(NO_ANSWER, 0), columns) == [("chain", 1000, 2000, NO_ANSWER, 1)]


def test_a_chain_without_a_result_or_history_has_no_attempt():
    assert build_facts(None, 0).is_empty()


@pytest.mark.parametrize(
    ("result", "agent", "is_overdial"),
    [(DROPPED, None, True), (DROPPED, ANN, False), (NO_ANSWER, None, False)],
)
def test_an_overdial_is_a_dropped_call_that_reached_no_agent(result, agent, is_overdial):
    facts = build_facts(result, 1, [("a1", result, 1010)], [("a1", "call")], agent)
    assert facts["OVERDIAL_FLAG"].to_list() == [is_overdial]
