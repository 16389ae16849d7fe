"""Agent sessions across an Asterisk restart, and logins that are logged under two names."""

import pytest

from infomart_assets.extract.files.gidb_rows import agent_states
from infomart_assets.extract.load.watched_paths import Watch, add_watch
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from tests.support.agents import query_sessions, query_states
from tests.support.files import load_content
from tests.support.live import ClockedEngine
from tests.support.marts import create_mart
from tests.support.scripted import T0

pytestmark = pytest.mark.slow

LOG = """
0|MANAGER|sales|Ann|ADDMEMBER|
0|MANAGER|sales|Bob|ADDMEMBER|
0|MANAGER|sales|Cy|ADDMEMBER|
0|MANAGER|support|Cy|ADDMEMBER|
0|MANAGER|sales|Dee|ADDMEMBER|
100|1.1|desk|Local/201|ADDMEMBER|
101|1.1|NONE|Agent/201|AGENTCALLBACKLOGIN|201@default
200|1.2|desk|NONE|ENTERQUEUE||555|1
210|1.2|desk|Local/201|CONNECT|10|x|4
300|1.2|desk|Local/201|COMPLETECALLER|10|90|1
500|MANAGER|desk|Local/201|REMOVEMEMBER|
500|1.3|NONE|Agent/201|AGENTCALLBACKLOGOFF|201@default|400
600|NONE|sales|Ann|PAUSE|Lunch
600|NONE|sales|Dee|PAUSE|Lunch
600|NONE|sales|Static|PAUSE|Lunch
900|NONE|NONE|NONE|QUEUESTART|
1200|MANAGER|sales|Ann|ADDMEMBER|
1300|MANAGER|support|Bob|ADDMEMBER|
1400|MANAGER|support|Bob|REMOVEMEMBER|
1500|2.1|sales|NONE|ENTERQUEUE||555|1
1505|2.1|sales|Ann|CONNECT|5|x|3
1805|2.1|sales|Ann|COMPLETECALLER|5|300|1
1900|2.2|sales|NONE|ENTERQUEUE||555|1
1905|2.2|sales|Static|CONNECT|5|x|3
1950|2.2|sales|Static|COMPLETECALLER|5|45|1
2000|NONE|sales|Dee|UNPAUSE|
3000|MANAGER|sales|Ann|REMOVEMEMBER|
3000|MANAGER|sales|Bob|REMOVEMEMBER|
3000|MANAGER|sales|Dee|REMOVEMEMBER|
500000|MANAGER|sales|Cy|ADDMEMBER|
501000|MANAGER|sales|Cy|REMOVEMEMBER|
"""
LINES = [f"{T0 + int(line.split('|')[0])}|{line.split('|', 1)[1]}\n" for line in LOG.split()]
EXPECTED_STATES = {
    # Added again, so dropped by the restart.
    "Ann Voice": "Ready 0-600, NotReady 600-900, Ready 1200-1505, Busy 1505-1805, Ready 1805-3000",
    "Cy Voice": "Ready 0-900, Ready 500000-501000",
    # Persistent members.
    "Bob Voice": "Ready 0-3000",
    "Dee Voice": "Ready 0-600, NotReady 600-2000, Ready 2000-3000",
    "Static Voice": "NotReady 600-900",
    "Agent/201 Voice": "Ready 100-210, Busy 210-300, Ready 300-500",
}


@pytest.mark.parametrize(
    "slices",
    [
        [slice(None)],
        [slice(0, 6), slice(6, 16), slice(16, 29), slice(29, None)],
        [slice(16, None), slice(0, 15), slice(15, 16)],
    ],
    ids=["at once", "in order", "restart last"],
)
def test_a_restart_ends_only_the_sessions_of_members_that_it_dropped(tmp_path, monkeypatch, slices):
    if len(slices) == 1:
        monkeypatch.setattr(agent_states, "CHUNK_ROWS", 5)
    mart = create_mart(tmp_path / "mart")
    for index, lines in enumerate(slices):
        load_content(mart, "".join(LINES[lines]), "asterisk", name=f"queue_log.{index}")
    run_cycle(mart)
    assert query_states(mart) == EXPECTED_STATES
    assert query_sessions(mart)["Ann Voice"] == "0-900, 1200-3000"


def test_the_live_feed_agrees(mart, tmp_path):
    log = tmp_path / "queue_log"
    log.write_text("".join(LINES[:7]))
    add_watch(mart, "pbx", Watch(str(log), "asterisk"))

    def get_state(name):
        return live.get_row("Agent_Real_Time", name, "AgentState")

    not_ready, ready, talking = (2,), (3,), (4,)
    with ClockedEngine(mart) as live:
        live.advance_to(T0 + 150)
        assert (get_state("Agent/201"), get_state("Local/201")) == (ready, None)
        with log.open("a") as file:
            file.writelines(LINES[7:21])
        live.advance_to(T0 + 1510)
        assert [*map(get_state, ("Ann", "Bob", "Dee"))] == [talking, ready, not_ready]
        with log.open("a") as file:
            file.write(f"{T0 + 1520}|MANAGER|sales|Cy|ADDMEMBER|\n")
            file.write(f"{T0 + 1530}|MANAGER|sales|Cy|REMOVEMEMBER|\n")
        live.advance_to(T0 + 1540)
        assert get_state("Cy") == get_state("Agent/201")
        assert get_state("Cy") not in (not_ready, ready, talking)
