"""A few scripted interactions to explain, trace and compare."""

from tests.support.cli import invoke_cli
from tests.support.marts import build_mart
from tests.support.scripted import CONSULT, INBOUND
from tests.support.scripted_media import MediaIdb

DAY = 86_400
INJECTION_TEXT = "=cmd()<script>document.title='x'</script>"


def build_morning_mart(directory):
    """Builds a mart that starts at 10:00 on 2 March in Berlin.

    Q1 has one answered call and one abandoned. The other queue has 101 abandoned calls on the next
    day. The first caller also called 60 days earlier.
    """
    idb = MediaIdb()
    next(row for row in idb.tables["GC_ENDPOINT"] if row["DN"] == "Q2")["DN"] = INJECTION_TEXT
    idb.tables["GC_AGENT"][0].update(USERNAME="alice", FIRSTNAME="Alice", LASTNAME="Ames")

    def add_call(name, number, start, end):
        idb.add_party(
            idb.add_call(name, INBOUND, start, end, CALLANI=number), number, f"talks {start}", end
        )
        return name

    first = add_call("first", "+4930123456", 0, 90)
    a = idb.add_party(
        first, "A", "rings 5, talks 8, holds 20", 40, idb.add_party(first, "Q1", "waits 0", 5)
    )
    consult = idb.add_call("asks", CONSULT, 20, 40, first, first, CONNID="00ab")
    idb.add_party(consult, "A", "dials 20, talks 24", 40)
    b = idb.add_party(consult, "B", "rings 20, talks 24", 40)
    idb.add_party(first, "B", "talks 40", 90, a, continues=b)
    idb.add_wrap_up("A", a, 40, 55)
    idb.attach(first, "Note", INJECTION_TEXT, 1)
    idb.add("G_SECURE_USERDATA_HISTORY", CALLID=first, KEYNAME="PIN", VALUE="secret", ADDED_TS=1)
    idb.add_party(add_call("gone", "777", 100, 130), "Q1", "waits 100", 130)
    for n in range(DAY, DAY + 101):
        idb.add_party(add_call(f"file/{n}", "888", n, n + 12), "Q2", f"waits {n}", n + 12)
    before = -60 * DAY
    idb.add_party(
        add_call("old", "030 123456", before, before + 9), "C", f"talks {before}", before + 9
    )
    idb.add_chat("open", DAY + 210, None)
    idb.add_agent_party("open", "D", f"rings {DAY + 210}, talks {DAY + 215}", None)
    return build_mart(directory / "mart", idb.write(directory / "idb.db"), zone="Europe/Berlin")


def get_output_lines(mart, *arguments):
    """Returns the command's output lines with whitespace collapsed."""
    stdout = invoke_cli(mart.home, *arguments, stdout_only=True)
    return [" ".join(line.split()) for line in stdout.splitlines()]
