"""A small IDB written call by call, in seconds after T0. It shares no code with the simulator."""

import sqlite3
from collections import defaultdict
from contextlib import closing

from infomart_assets.runtime.sql import query_frame

T0 = 1_772_442_000
"""2026-03-02 09:00 UTC, a Monday."""
INTERNAL, INBOUND, OUTBOUND, CONSULT = 1, 2, 3, 4
STATES = {"dials": 1, "rings": 2, "talks": 3, "holds": 4, "waits": 5, "fails": 6}
DEVICES = {
    # name: DBID, kind of device, agent
    "A": (501, 1, 1),
    "B": (502, 1, 2),
    "C": (503, 1, 3),
    "D": (504, 1, 4),
    "Phone": (505, 1, 0),
    "Q1": (201, 3, 0),
    "Q2": (202, 3, 0),
    "RP": (203, 4, 0),
    "VQ1": (204, 5, 0),
    "VQ2": (205, 5, 0),
    "IVR": (206, 7, 0),
}
"""Any other name is an external number."""


class Idb:
    def __init__(self):
        self.tables = defaultdict(list)
        self.add("GC_TENANT", ID=101, NAME="Test")
        for name, (dbid, kind, agent) in DEVICES.items():
            self.add("GC_ENDPOINT", ID=dbid, TENANTID=101, DN=name, TYPE=kind)
            if agent:
                self.add("GC_AGENT", ID=agent, TENANTID=101, USERNAME=name)

    def add(self, table, **row):
        """Appends a row to `table` and returns it. Values of `_TS` columns are seconds after T0."""
        shifted = {k: v + T0 for k, v in row.items() if k.endswith("_TS") and v is not None}
        sequence = "PHID" if table == "G_PARTY_HISTORY" else "ID"
        self.tables[table].append({sequence: len(self.tables[table]) + 1, **row, **shifted})
        return self.tables[table][-1]

    def add_call(self, name, kind, start, end, parent=None, merged_into=None, **columns):
        values = {"CALLTYPE": kind, "MEDIATYPE": 1, "TENANTID": 101, "CALLDNIS": "8000", **columns}
        self.add(
            "G_CALL",
            CALLID=name,
            PARENTCALLID=parent,
            MERGECALLID=merged_into,
            CREATED_TS=start,
            TERMINATED_TS=end,
            **values,
        )
        return name

    def add_inbound(self, name, start, end):
        self.add_call(name, INBOUND, start, end)
        self.add_party(name, "555", f"talks {start}", end)
        return name

    def add_party(self, call, device, timeline, end, parent=None, continues=None):
        """Adds a party and returns its id. `timeline` has the form "rings 5, talks 8, holds 20"."""
        party = f"p{len(self.tables['G_PARTY']) + 1}"
        steps = [
            (STATES[state_name], int(offset))
            for state_name, offset in map(str.split, timeline.split(","))
        ]
        dbid, kind, agent = DEVICES.get(device, (None, None, None))
        self.add(
            "G_PARTY",
            PARTYID=party,
            PARTYGUID=continues or party,
            CALLID=call,
            TYPE=1 if dbid else 2,
            PARENTPARTYID=parent,
            PREVSTATE=steps[-1][0],
            ENDPOINTID=dbid,
            ENDPOINTDN=device,
            ENDPOINTTYPE=kind,
            AGENTID=agent,
            CREATED_TS=steps[0][1],
            TERMINATED_TS=end,
        )
        for order, (state, offset) in enumerate([*steps, (0, end)], 1):
            change = 1 if order == 1 else 3 if state else 2
            self.add(
                "G_PARTY_HISTORY",
                PARTYID=party,
                PSEQ=order,
                CHANGETYPE=change,
                STATE=state,
                ADDED_TS=offset,
            )
        return party

    def add_virtual_queue(self, call, queue, start, end, status=13, cause=1, target=None):
        self.add(
            "G_VIRTUAL_QUEUE",
            VQID=f"v{len(self.tables['G_VIRTUAL_QUEUE'])}",
            VQDNID=DEVICES[queue][0],
            VQDN=queue,
            ORIGCALLID=call,
            TARGETDN=target,
            STATUS=status,
            CAUSE=cause,
            CREATED_TS=start,
            TERMINATED_TS=end,
        )

    def add_agent_state(self, agent, add_agent_state, offset, party=None):
        dbid, _, agent_id = DEVICES[agent]
        self.add(
            "G_AGENT_STATE_HISTORY",
            LOGINSESSIONID=f"s{agent}",
            AGENTID=agent_id,
            ENDPOINTID=dbid,
            TYPE=5,
            STATE=add_agent_state,
            PARTYID=party,
            ADDED_TS=offset,
        )

    def add_wrap_up(self, agent, party, start, end):
        self.add_agent_state(agent, 4, start, party)
        self.add_agent_state(agent, 3, end)

    def attach(self, call, key, value, offset, party=None):
        self.add(
            "G_USERDATA_HISTORY",
            CALLID=call,
            PARTYID=party,
            KEYNAME=key,
            VALUE=value,
            ADDED_TS=offset,
        )

    def write(self, path):
        """Writes the current rows to the SQLite file `path`, replacing its tables."""
        with closing(sqlite3.connect(path)) as connection, connection:
            for table, rows in self.tables.items():
                columns = list(dict.fromkeys(name for row in rows for name in row))
                connection.execute(f"DROP TABLE IF EXISTS {table}")
                if rows:
                    connection.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
                    connection.executemany(
                        f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})",
                        [[row.get(name) for name in columns] for row in rows],
                    )
        return path


_FACT_QUERY = """
    SELECT r.RESOURCE_NAME || ' ' || td.RESOURCE_ROLE || '/' || td.TECHNICAL_RESULT
           || COALESCE('[' || NULLIF(td.RESULT_REASON, 'Unspecified') || ']', '')
           AS story, i.MEDIA_SERVER_IXN_GUID AS call, f.*
    FROM {} f JOIN INTERACTION_FACT i USING (INTERACTION_ID) JOIN RESOURCE_ r USING (RESOURCE_KEY)
    JOIN TECHNICAL_DESCRIPTOR td USING (TECHNICAL_DESCRIPTOR_KEY) ORDER BY {}"""
_OMITTED_DURATIONS = (
    "LEAD_CLIP",
    "TRAIL_CLIP",
    "ROUTING_POINT",
    "QUEUE",
    "IVR_PORT",
    "PREVIOUS_MEDIATION",
)


def query_resource_facts(mart):
    """Returns the resource facts by first call, as "A RoutedTo/Completed RING=3 TALK=60"."""
    facts = defaultdict(list)
    sql = _FACT_QUERY.format("INTERACTION_RESOURCE_FACT", "INTERACTION_RESOURCE_ORDINAL")
    for row in query_frame(mart, sql).to_dicts():
        durations = {
            k.removesuffix("_DURATION"): v for k, v in row.items() if k.endswith("_DURATION")
        }
        times = (f"{k}={v}" for k, v in durations.items() if v and k not in _OMITTED_DURATIONS)
        facts[row["call"]].append(" ".join([row["story"], *times]))
    return facts


def query_segments(mart):
    """Returns the segment facts by first call, as "Q1 Received/Diverted[AnsweredByAgent] 5"."""
    facts = defaultdict(list)
    for row in query_frame(
        mart, _FACT_QUERY.format("MEDIATION_SEGMENT_FACT", "ENTRY_ORDINAL")
    ).to_dicts():
        facts[row["call"]].append(f"{row['story']} {row['MEDIATION_DURATION']}")
    return facts
