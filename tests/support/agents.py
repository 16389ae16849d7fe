"""Agent logins for a scripted IDB, and queries of their facts in seconds after T0."""

from collections import defaultdict

from tests.support.marts import query_rows
from tests.support.scripted import T0, Idb

STATES = {"off": 0, "on": 1, "notready": 2, "ready": 3, "wrap": 4, "busy": 5}
VOICE, EMAIL, CHAT, OPEN_MEDIA = 1, 2, 3, 1000


class AgentIdb(Idb):
    def get_agent_id(self, name):
        """Returns the DBID of the agent `name`, adding a GC_AGENT row on first use."""
        agent_ids = {row["USERNAME"]: row["ID"] for row in self.tables["GC_AGENT"]}
        if name not in agent_ids:
            return self.add("GC_AGENT", ID=len(agent_ids) + 1, TENANTID=101, USERNAME=name)["ID"]
        return agent_ids[name]

    def add_login(
        self, name, start, end, timeline="", device=501, medium=VOICE, tenant=101, **columns
    ):
        """Adds a login and returns its row. `timeline` has the form "ready 0, busy 10"."""
        session = self.add(
            "G_LOGIN_SESSION",
            LOGINSESSIONID=f"s{len(self.tables['G_LOGIN_SESSION'])}",
            AGENTID=self.get_agent_id(name),
            PRIMARYDEVICEID=device,
            TENANTID=tenant,
            CREATED_TS=start,
            TERMINATED_TS=end,
            **columns,
        )
        if medium:
            self.add_endpoint(session, start, end, timeline, device, medium)
        return session

    def add_endpoint(self, session, start, end, timeline="", device=501, medium=VOICE, name=None):
        self.add(
            "GX_SESSION_ENDPOINT",
            LOGINSESSIONID=session["LOGINSESSIONID"],
            ENDPOINTID=device,
            MEDIATYPE=medium,
            GSYS_EXT_VCH1=name,
            CREATED_TS=start,
            TERMINATED_TS=end,
        )
        self.add_states(session, timeline, device, medium, name)

    def add_states(self, session, timeline, device=501, medium=VOICE, name=None, party=None):
        for state_name, offset in map(str.split, filter(None, timeline.split(","))):
            self.add(
                "G_AGENT_STATE_HISTORY",
                LOGINSESSIONID=session["LOGINSESSIONID"],
                ENDPOINTID=device,
                MEDIATYPE=medium,
                GSYS_EXT_VCH1=name,
                STATE=STATES[state_name],
                PARTYID=party,
                ADDED_TS=int(offset),
            )

    def add_reason(self, session, value, start, end, device=501, hardware=0):
        self.add(
            "G_AGENT_STATE_RC",
            SESSIONID=session["LOGINSESSIONID"],
            ENDPOINTID=device,
            AGENTSTATE=STATES["notready"],
            HWFLAG=hardware,
            KEYNAME="ReasonCode",
            VALUE=value,
            CREATED_TS=start,
            TERMINATED_TS=end,
        )

    def add_dnd(self, session, start, end, device):
        for state, offset in ((1, start), (0, end)):
            self.add(
                "G_DND_HISTORY",
                LOGINSESSIONID=session["LOGINSESSIONID"],
                ENDPOINTID=device,
                STATE=state,
                ADDED_TS=offset,
            )


def _query_intervals(mart, table, label, joins="", order=""):
    """Returns the facts by "agent Medium", each as "label 0-60", with "..." if it is open."""
    intervals = defaultdict(list)
    for line, *interval in query_rows(
        mart,
        f"""SELECT RESOURCE_NAME || ' ' || MEDIA_NAME, {label}, START_TS - {T0},
                   START_TS + TOTAL_DURATION - {T0}, REPEAT('...', ACTIVE_FLAG)
            FROM {table} JOIN RESOURCE_ USING (RESOURCE_KEY) JOIN MEDIA_TYPE USING (MEDIA_TYPE_KEY)
            {joins} ORDER BY START_TS {order}""",
    ):
        intervals[line].append("{} {}-{}{}".format(*interval).strip())
    return {line: ", ".join(state_intervals) for line, state_intervals in intervals.items()}


def query_sessions(mart):
    return _query_intervals(mart, "SM_RES_SESSION_FACT", "''")


def query_states(mart):
    joins = "JOIN RESOURCE_STATE USING (RESOURCE_STATE_KEY)"
    return _query_intervals(mart, "SM_RES_STATE_FACT", "STATE_NAME", joins, ", ORDINAL_IN_SECOND")


def query_reasons(mart):
    label = "COALESCE(SOFTWARE_REASON_VALUE, 'hardware ' || HARDWARE_REASON)"
    joins = "JOIN RESOURCE_STATE_REASON USING (RESOURCE_STATE_REASON_KEY)"
    return _query_intervals(mart, "SM_RES_STATE_REASON_FACT", label, joins, ", 2")
