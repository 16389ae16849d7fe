"""Chats and e-mail for a scripted IDB. An end of None leaves a call or party open."""

from tests.support.scripted import DEVICES, INBOUND, STATES, Idb

EMAIL, CHAT, OPEN_MEDIA = 2, 3, 1000
ALL_SEGMENTS = {
    "gim-etl-populate.populate-mm-ixnqueue-facts": "true",
    "gim-etl-populate.populate-mm-workbin-facts": "true",
    "gim-etl-populate.populate-workbin-as-hold": "true",
    "gim-transformation.show-non-queue-mediation-mm": "true",
}
_PARTY_TYPES = {"Q": 4, "W": 5, "S": 6}
"""Party type by a name's first letter: interaction queue, workbin, strategy."""


class MediaIdb(Idb):
    def add_chat(self, name, start, end, kind=INBOUND, **columns):
        return self.add_call(name, kind, start, end, MEDIATYPE=CHAT, **columns)

    def add_email(self, name, start, end, kind=INBOUND, **columns):
        return self.add_call(name, kind, start, end, MEDIATYPE=EMAIL, **columns)

    def add_mediation(self, call, device, start, end, owner=None, **columns):
        """Adds a party for a queue, workbin or strategy."""
        agent = owner and DEVICES[owner][2]
        return self._add_media_party(
            call, _PARTY_TYPES[device[0]], device, agent, f"waits {start}", end, columns
        )

    def add_routing(self, call, start, end, queue="Queue"):
        """Adds a party for `queue`, and one for the strategy in the last second before `end`."""
        self.add_mediation(call, queue, start, end - 1)
        self.add_mediation(call, "Strategy", end - 1, end)

    def add_agent_party(self, call, name, timeline, end, **columns):
        return self._add_media_party(
            call, 3, f"Place {name}", DEVICES[name][2], timeline, end, columns
        )

    def _add_media_party(self, call, kind, device, agent, timeline, end, columns):
        party = f"m{len(self.tables['G_PARTY']) + 1}"
        steps = [
            (STATES[state_name], int(offset))
            for state_name, offset in map(str.split, timeline.split(","))
        ]
        row = self.add(
            "G_PARTY",
            PARTYID=party,
            CALLID=call,
            TYPE=kind,
            ENDPOINTDN=device,
            AGENTID=agent,
            CREATED_TS=steps[0][1],
            TERMINATED_TS=end,
            **columns,
        )
        for order, (state, offset) in enumerate(steps, 1):
            self.add("G_PARTY_HISTORY", PARTYID=party, PSEQ=order, STATE=state, ADDED_TS=offset)
        return row

    def add_user_data(self, call, offset, **values):
        self.add("GM_F_USERDATA", CALLID=call, ADDED_TS=offset, **values)

    def add_stop_reason(self, call, offset, reason):
        self.add("GM_L_USERDATA", CALLID=call, ADDED_TS=offset, G_STOP_REASON=reason)
