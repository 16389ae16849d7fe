"""Calls in the Anonymous Bank format."""

HEADER = (
    "vru+line call_id customer_id priority type date vru_entry vru_exit vru_time q_start q_exit"
    " q_time outcome ser_start ser_exit ser_time server"
)
NONE = "0:00:00 0:00:00 0"
CALLS = [
    "AA01 1 77 0 PS 990113 9:00:00 9:00:05 5 9:00:05 9:00:25 20 AGENT 9:00:24 9:18:31 1087 DANA",
    f"AA01 2 0 0 PS 990113 13:10:00 13:10:05 5 13:10:05 13:10:35 30 HANG {NONE} NO_SERVER",
    f"AA01 3 0 0 NW 990114 9:20:00 9:20:09 9 {NONE} AGENT 9:20:08 9:21:08 60 NO_SERVER",
    f"AA01 4 0 0 NW 990114 9:30:00 9:30:09 9 {NONE} HANG {NONE} NO_SERVER",
    f"AA01 5 0 0 PS 990114 9:40:00 9:40:05 5 9:40:05 9:40:09 4 PHANTOM {NONE} NO_SERVER",
]


def format_calls(calls=CALLS, separator="\t"):
    return "".join(line.replace(" ", separator) + "\n" for line in (HEADER, *calls))
