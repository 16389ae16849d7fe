"""From each format's raw file to GIDB, beside Polars merely copying that file to Parquet."""

import json
import re
import shutil
import subprocess
import sys
from functools import partial

import polars as pl

from benchmarks.aggregation import measure_seconds
from benchmarks.tasks import SAMPLES
from infomart_assets.mart import Mart
from infomart_assets.model.core.gidb import G_CALL, G_PARTY
from tests.support.cli import run_cli

_FIRST, _DAYS = 1_772_442_000, 30
_MAPPING = "[columns]\n" + "".join(
    f'{name} = "{name}"\n' for name in ("id", "start", "queue", "agent", "wait", "talk")
)
_LOAD = """
from infomart_assets.mart import Mart
from infomart_assets.extract.load.file_loading import load_files
started = time.perf_counter()
mapping = directory / "loading.toml" if kind == "calls" else None
list(load_files(Mart(directory / "loading-mart"), [path], kind, mapping))
"""
_COPY = """
import polars as pl
started = time.perf_counter()
if kind == "asterisk":
    schema = dict.fromkeys("abcdefgh", pl.String)
    rows = pl.scan_csv(path, separator="|", has_header=False, schema=schema)
else:
    rows = pl.scan_csv(path) if kind == "calls" else pl.scan_ndjson(path)
rows.sink_parquet(directory / "copy.parquet", compression="lz4")
"""
_MEASURED = """
import re, sys, time
from pathlib import Path
directory, kind, path = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
{}
peak = re.search(r"VmHWM:\\s+(\\d+)", Path("/proc/self/status").read_text())[1]
print(time.perf_counter() - started, int(peak) * 1024 / 1e9)
"""


def _generate_calls(first, count, calls):
    """Returns the values that the formats' templates reference."""
    number = pl.int_range(first, first + count, dtype=pl.Int64)
    start = _FIRST + number * _DAYS * 86_400 // calls
    wait, talk = 1 + number % 40, 30 + number % 300
    times = {"start": start, "answer": start + wait, "end": start + wait + talk}
    return pl.select(
        **times,
        **{
            f"{name}_iso": pl.from_epoch(seconds).dt.strftime("%FT%TZ")
            for name, seconds in times.items()
        },
        number=number,
        id=number.cast(pl.String).str.zfill(36),
        queue=pl.format("Q{}", number % 20),
        agent=pl.format("A{}", number % 500),
        wait=wait,
        talk=talk,
        length=wait + talk,
    )


def _build_participant(purpose, since, until):
    times = {"segmentStart": f"<{since}_iso>", "segmentEnd": f"<{until}_iso>"}
    segments = [{"segmentType": "interact", "queueId": "<queue>", **times}]
    sessions = [{"mediaType": "voice", "segments": segments}]
    return {"purpose": purpose, "userId": "<agent>", "sessions": sessions}


_CONTACT = {
    "ContactId": "<id>",
    "Channel": "VOICE",
    "InitiationMethod": "INBOUND",
    "InitiationTimestamp": "<start_iso>",
    "DisconnectTimestamp": "<end_iso>",
    "Queue": {"Name": "<queue>", "EnqueueTimestamp": "<start_iso>", "Duration": "<wait>"},
    "Agent": {
        "Username": "<agent>",
        "ConnectedToAgentTimestamp": "<answer_iso>",
        "AgentInteractionDuration": "<talk>",
    },
}
_CONVERSATION = {
    "conversationId": "<id>",
    "conversationStart": "<start_iso>",
    "participants": [
        _build_participant("customer", "start", "end"),
        _build_participant("acd", "start", "answer"),
        _build_participant("agent", "answer", "end"),
    ],
}


def _as_json(record):
    return re.sub('"(<wait>|<talk>)"', r"\1", json.dumps(record))


def _build_full_contact():
    """Returns a template with every field of the sample record, which is eight times as long."""
    real = json.loads((SAMPLES / "amazon-connect/contact-records.json").read_text())[0]
    record = real | _CONTACT | {key: real[key] | _CONTACT[key] for key in ("Queue", "Agent")}
    record["Agent"] |= {"CustomerHoldDuration": 0, "AfterContactWorkStartTimestamp": "<end_iso>"}
    # Polars cannot write an empty object to Parquet.
    return _as_json({name: value for name, value in record.items() if value != {}})


FORMATS = {
    "calls": "<number>,<start_iso>,<queue>,<agent>,<wait>,<talk>",
    "asterisk": "<start>|<start>.<number>|<queue>|NONE|ENTERQUEUE||555<number>|1\n"
    "<answer>|<start>.<number>|<queue>|<agent>|CONNECT|<wait>|<start>.0|1\n"
    "<end>|<start>.<number>|<queue>|<agent>|COMPLETECALLER|<wait>|<talk>|1",
    "amazon-connect": _as_json(_CONTACT),
    "genesys-cloud": json.dumps(_CONVERSATION),
}


def write_input_file(path, header, template, calls):
    """Returns the total seconds of talk in the file."""
    pieces = re.split("[<>]", template)
    record = pl.concat_str(
        pl.col(piece) if n % 2 else pl.lit(piece) for n, piece in enumerate(pieces)
    )
    talk = 0
    with path.open("wb", buffering=0) as file:
        file.write(f"{header}\n".encode() * bool(header))
        for first in range(0, calls, 100_000):
            rows = _generate_calls(first, min(100_000, calls - first), calls)
            rows.select(record).write_csv(file, include_header=False, quote_style="never")
            talk += rows["talk"].sum()
    return talk


def measure_script(script, *arguments):
    """Runs `script` in a subprocess. Returns its seconds after imports, and peak RSS in GB."""
    command = [sys.executable, "-c", _MEASURED.format(script), *map(str, arguments)]
    return map(float, subprocess.check_output(command, text=True).split())


def _measure_parquet_write(mart, directory):
    """Returns a loader's lower bound: the seconds to encode in-memory GIDB rows as Parquet."""
    stored, seconds = mart.lake.take_snapshot(), 0
    for table in (
        candidate for candidate in mart.catalog.extracted if candidate.name.startswith("GIDB_")
    ):
        rows = stored.scan(table).collect()
        seconds += measure_seconds(
            partial(rows.write_parquet, directory / "copy.parquet", compression="lz4")
        )
    return seconds


def run_benchmark(directory, calls=1_000_000):
    home, path = directory / "loading-mart", directory / "loading-input"
    (directory / "loading.toml").write_text(_MAPPING)
    for kind, template in (*FORMATS.items(), ("amazon-connect", _build_full_contact())):
        talk = write_input_file(
            path, "id,start,queue,agent,wait,talk" * (kind == "calls"), template, calls
        )
        shutil.rmtree(home, ignore_errors=True)
        run_cli(home, "init", "--time-zone", "UTC")
        seconds, memory = measure_script(_LOAD, directory, kind, path)
        copy_seconds, _ = measure_script(_COPY, directory, kind, path)
        stored = Mart(home).lake.take_snapshot()
        agents = stored.scan(G_PARTY).drop_nulls("AGENTID")
        talked = agents.select((pl.col("TERMINATED_TS") - pl.col("CREATED_TS")).sum()).collect()
        # The queue log's agents also ring for a second.
        assert (stored.count_rows(G_CALL), talked.item()) == (
            calls,
            talk + calls * (kind == "asterisk"),
        )
        print(
            f"{kind}, {path.stat().st_size / calls:,.0f} bytes a call: {calls:,} calls into GIDB"
            f" in {seconds:.1f} s, {memory:.2f} GB at peak;"
            f" {seconds / copy_seconds:.1f}x the {copy_seconds:.2f} s of a copy to Parquet."
            " Only writing those rows:"
            f" {_measure_parquet_write(Mart(home), directory) / copy_seconds:.1f}x",
            flush=True,
        )
    path.unlink()
