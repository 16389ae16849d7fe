"""A preset, with recognition, beside a hand-written mapping of the same export."""

import shutil

import polars as pl

from benchmarks.loading import measure_script, write_input_file
from infomart_assets.mart import Mart
from infomart_assets.model.core.gidb import G_CALL, G_PARTY

_LOAD = """
from infomart_assets.mart import Mart
from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.extract.load.recognition import choose_layout
started = time.perf_counter()
mapping = str(directory / "manual.toml") if kind == "manual" else None
layout = choose_layout([path], None, mapping)
assert mapping or layout.recognized_as == kind
list(load_files(Mart(directory / "presets-mart"), [path], layout.kind, layout.mapping))
"""
_EXPORTS = {
    # By preset: the header, a row's template, and the hand-written [columns].
    "asterisk-cdr": (
        "calldate,src,dst,dcontext,channel,dstchannel,lastapp,lastdata,duration,billsec,"
        "disposition,uniqueid,linkedid,agent",
        "<start_iso>,5550100,600,queues,PJSIP/trunk-01,PJSIP/<agent>-02,Queue,<queue>,<length>,"
        "<talk>,ANSWERED,<start>.<number>,<start>.<number>,<agent>",
        "id=linkedid start=calldate queue=lastdata agent=agent caller=src dialled=dst"
        " length=duration talk=billsec",
    ),
    "freeswitch": (
        "uuid,start_epoch,end_epoch,cc_queue,cc_agent,cc_queue_answered_epoch,cc_cause",
        "<id>,<start>,<end>,<queue>,<agent>,<answer>,answered",
        "id=uuid start=start_epoch answer=cc_queue_answered_epoch end=end_epoch queue=cc_queue"
        " agent=cc_agent",
    ),
    "cucm": (
        "globalCallID_callManagerId,globalCallID_callId,dateTimeOrigination,callingPartyNumber,"
        "finalCalledPartyNumber,dateTimeConnect,dateTimeDisconnect,huntPilotDN",
        "1,<number>,<start>,5550100,<agent>,<answer>,<end>,<queue>",
        "id=globalCallID_callId start=dateTimeOrigination answer=dateTimeConnect"
        " end=dateTimeDisconnect queue=huntPilotDN agent=finalCalledPartyNumber"
        " caller=callingPartyNumber",
    ),
}


def _measure_load(directory, kind, path):
    """Returns the seconds, the peak memory in GB, and the totals of what was loaded."""
    home = directory / "presets-mart"
    shutil.rmtree(home, ignore_errors=True)
    Mart.create(home, "UTC", None)
    seconds, memory = measure_script(_LOAD, directory, kind, path)
    stored = Mart(home).lake.take_snapshot()
    duration = pl.col("TERMINATED_TS") - pl.col("CREATED_TS")
    totals = stored.scan(G_PARTY).select(
        talk=duration.filter(pl.col("AGENTID").is_not_null()).sum(), total=duration.sum()
    )
    return seconds, memory, (stored.count_rows(G_CALL), *totals.collect().row(0))


def run_benchmark(directory, calls=1_000_000):
    path = directory / "presets-input.csv"
    for name, (header, template, columns) in _EXPORTS.items():
        talk = write_input_file(path, header, template, calls)
        lines = ('{} = "{}"\n'.format(*entry.split("=")) for entry in columns.split())
        (directory / "manual.toml").write_text("[columns]\n" + "".join(lines))
        manual_seconds, _, expected = _measure_load(directory, "manual", path)
        seconds, memory, actual = _measure_load(directory, name, path)
        assert actual == expected and actual[:2] == (calls, talk), (actual, expected)
        print(
            f"{name}: {calls:,} calls into GIDB in {seconds:.1f} s, {memory:.2f} GB at peak;"
            f" {seconds / manual_seconds:.2f}x the {manual_seconds:.1f} s of a manual mapping",
            flush=True,
        )
    path.unlink()
