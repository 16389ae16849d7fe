"""Writes call tables, loads them, and reads back the calls that the mart has."""

import os
from datetime import UTC, datetime
from itertools import count
from typing import NamedTuple

from infomart_assets.extract.load import watched_paths
from infomart_assets.extract.load.file_loading import load_files
from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs.etl_cycle import run_job
from infomart_assets.runtime.job_run import EXTRACT
from tests.support.marts import query_rows
from tests.support.scripted import T0

_modification_times = count(T0)
# Reads GIDB directly, because running a cycle would dominate the time of these tests.
_CALLS_QUERY = """
    SELECT c.CREATED_TS, q.ENDPOINTDN, a.USERNAME, c.TERMINATED_TS - c.CREATED_TS
    FROM GIDB_G_CALL c
    JOIN GIDB_G_PARTY q ON q.CALLID = c.CALLID AND q.ENDPOINTID IS NOT NULL
    LEFT JOIN GIDB_G_PARTY p ON p.CALLID = c.CALLID AND p.AGENTID IS NOT NULL
    LEFT JOIN GIDB_GC_AGENT a ON a.ID = p.AGENTID"""


class Call(NamedTuple):
    id: int
    start: int
    queue: str
    agent: str
    caller: str
    wait: int
    talk: int


def create_calls(numbers, offset=0, queue="Sales"):
    """Returns one call a minute from `T0 + offset`. Each value depends on its number."""
    return [
        Call(n, T0 + offset + 60 * n, queue, "Ann", str(4155550100 + n + offset), 5, 100 + n)
        for n in numbers
    ]


def write_file(path, text):
    """Each file is newer than the one written before it, and old enough for a watch to read."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    os.utime(path, (0, next(_modification_times)))
    return path


def write_calls(path, calls):
    rows = (call._replace(start=datetime.fromtimestamp(call.start, UTC)) for call in calls)
    return write_file(
        path, "".join(",".join(map(str, row)) + "\n" for row in (Call._fields, *rows))
    )


def write_mapping(path, id_setting='id = "id"', header="", omitted_columns=()):
    names = [name for name in Call._fields[1:] if name not in omitted_columns]
    columns = "".join(f'{name} = "{name}"\n' for name in names)
    return write_file(path, f"{header}\n[columns]\n{id_setting}\n{columns}")


def get_calls(mart):
    return sorted(query_rows(mart, _CALLS_QUERY), key=str)


def describe_calls(calls):
    """Returns what `get_calls` must return for a mart that has exactly `calls`."""
    described = ((c.start, c.queue, c.agent or None, c.wait + c.talk) for c in calls)
    return sorted(described, key=str)


class Exports:
    """A directory of call tables, which are loaded by command or by a watch."""

    def __init__(self, mart, is_watched=False, **mapping_options):
        self.mart, self.is_watched = mart, is_watched
        self.directory = mart.home.parent / "exports"
        self.directory.mkdir()
        self.mapping = write_mapping(mart.home.parent / "calls.toml", **mapping_options)
        if is_watched:
            watch = watched_paths.Watch(str(self.directory), "calls", str(self.mapping))
            watched_paths.add_watch(mart, "calls", watch)

    def load(self, name, calls, **options):
        path = write_calls(self.directory / name, calls)
        if self.is_watched:
            return run_job(Mart(self.mart.home), EXTRACT)
        ((_, row_counts),) = load_files(
            Mart(self.mart.home), [path], "calls", self.mapping, **options
        )
        return row_counts

    def assert_calls(self, expected_calls):
        assert get_calls(self.mart) == describe_calls(expected_calls)
