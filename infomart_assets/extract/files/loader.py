"""The interface that each file format's loader implements, and the id-to-name mapping."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import polars as pl
import sqlalchemy as sa

from infomart_assets.extract.files.gidb_rows.memberships import store_memberships
from infomart_assets.extract.files.readers.delimited import DelimitedFile
from infomart_assets.extract.files.readers.text_files import LINE, PARSE_ERROR, UTF_8
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.resource_names import select_names
from infomart_assets.model.core.staging import FILE_KEY
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source
from resources.errors import MartError
from resources.state import StateKey
from resources.table import Table
from resources.transaction import Transaction

Names = dict[str, str]
INPUT = "_input"
"""The column with the index of a row's input file. Rows of small files share a batch."""
LOAD_ORDER = "LOAD_ORDER"
_PROVENANCE_COLUMNS = (SOURCE, FILE_KEY, "LINE", "VERSION", LOAD_ORDER)
NAMES_STATE = StateKey[Names]("file-names-{}", {})
"""For a source key, the current name of each id. See `resource_names.select_names`."""


class StoreResult(NamedTuple):
    used: pl.DataFrame
    """The INPUT and END_TS of each new or changed record. The other records were duplicates."""
    warning: str | None = None


class Loader:
    """Converts a format's files to staged records, and those to GIDB rows.

    A load calls `read` per file, then `validate_rows` and `store` per batch. Removing records
    calls `rebuild`. The other methods are optional.
    """

    unavailable: Sequence[str] = ()
    """The measures that the format cannot supply, as names or glob patterns."""
    staging_tables: Sequence[Table] = ()
    """The tables that keep each file's records under its FILE_KEY."""
    max_chunks_per_batch = 2000

    def configure(self, kind: str, mapping: Path | None, source: str | None) -> tuple[Loader, str]:
        """Returns the loader for `--format`, `--mapping` and `--source`, and the source name."""
        return self, source or kind

    def recognize_file(self, path: Path) -> bool:
        """Tests whether `path` is in this format. Raising MartError also means that it is not."""
        self.read(path, ZoneInfo("UTC"))
        return True

    def read(self, path: Path, zone: ZoneInfo) -> Iterator[pl.DataFrame]:
        """Returns chunks of rows with the columns `text_files.LINE` and `text_files.TEXT`.

        Raises MartError for a file in another format immediately, before iteration starts.
        """
        raise NotImplementedError

    def read_database(self, name: str, url: sa.URL, zone: ZoneInfo) -> Iterator[pl.DataFrame]:
        """Like `read`, for the database of the source `name`."""
        raise NotImplementedError

    def is_log(self, path: Path) -> bool:
        """Tests whether `path` is append-only, so that a watch can resume at its last line."""
        return False

    def parse_log(self, chunks: Iterator[pl.DataFrame], zone: ZoneInfo) -> Iterator[pl.DataFrame]:
        """Like `read`, for chunks of a log's lines. The rows have an EVENT_TS column."""
        raise NotImplementedError

    def describe_settings(self, zone: ZoneInfo) -> str:
        """Returns the settings that affect record identity, as text."""
        return ""

    def validate_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds the columns that `read` omitted: START_TS, RULE, `ignored` and those to be staged.

        START_TS is in epoch seconds. A non-null RULE is the reason for rejecting the row. A row
        with `ignored` true is counted, but neither stored nor rejected.
        """
        return rows

    def get_parsed_values(self) -> list[pl.Expr]:
        """Returns the values of a record, if `read` already parses and validates its rows."""
        return []

    def get_record_tables(self) -> Sequence[Table]:
        """Returns the tables that map each record to its file."""
        return self.staging_tables

    def split_records(self, records: pl.DataFrame) -> dict[Table, pl.DataFrame]:
        """Returns valid records by the table in which each is kept."""
        return {self.get_record_tables()[0]: records}

    def assign_ids(self, writer: IngestWriter, records: pl.DataFrame) -> pl.DataFrame:
        """Returns valid records with the ids under which they are stored."""
        return records

    def get_content_hash(self, table: Table) -> pl.Expr:
        return pl.struct(name for name in table.schema if name not in _PROVENANCE_COLUMNS).hash()

    def get_id_hash(self, table: Table) -> pl.Expr:
        """A revision's record with the same hash updates a stored one in place."""
        if "RECORD_ID" in table.schema:
            return pl.col("RECORD_ID").hash()
        return self.get_content_hash(table)

    def get_value_hash(self, table: Table) -> pl.Expr:
        """Identifies a record in another source, where its id and attributes may differ."""
        return self.get_id_hash(table)

    def get_match_hashes(self) -> list[pl.Expr]:
        """A record that shares any of these with a stored one is that record, corrected."""
        return []

    def store(self, writer: IngestWriter, records: pl.DataFrame, names: Names) -> StoreResult:
        """Stages the valid `records`, and replaces the GIDB rows of those that are new or changed.

        `records` has no TEXT, and is empty for a repeated file. `names` maps the ids of agents and
        queues to names: apply it to the GIDB rows with `map_names`.
        """
        raise NotImplementedError

    def rebuild(self, writer: IngestWriter, table: Table, rows: pl.DataFrame, names: Names) -> None:
        """Rebuilds the data that is derived from `rows`, which may have been deleted from
        `table`.
        """
        raise NotImplementedError

    def rebuild_agent_states(self, writer: IngestWriter, names: Names) -> int | None:
        """Rebuilds the next dirty chunk of agent states, and returns its overlapping talk count.

        Returns None if no dirty range remains.
        """
        return None


def get_source_names(writer: IngestWriter) -> Names:
    return dict(writer.transaction.get_state(NAMES_STATE.format(writer.source.key)))


def rebuild_dirty_states(job: JobRun, source: Source, loader: Loader) -> int:
    """Rebuilds the agent states that loads marked dirty, and then the group memberships.

    Returns the overlapping talk count.
    """

    def rebuild_next_chunk(transaction: Transaction) -> int | None:
        writer = IngestWriter(job, transaction, source)
        return loader.rebuild_agent_states(writer, get_source_names(writer))

    def rebuild_memberships(transaction: Transaction) -> None:
        writer = IngestWriter(job, transaction, source)
        store_memberships(writer, get_source_names(writer))

    transact = partial(job.transact, DATA_SOURCE_KEY=source.key)
    overlap_count = sum(iter(partial(transact, rebuild_next_chunk), None))
    transact(rebuild_memberships)
    return overlap_count


def read_names(path: Path) -> Names:
    """Reads the id-to-name mapping from a delimited file with the columns `id` and `name`."""
    chunks = list(DelimitedFile.from_headers(path, ["id", "name"], UTF_8).iter_chunks(False))
    for rows in chunks:
        for line, parse_error in rows.drop_nulls(PARSE_ERROR).select(LINE, PARSE_ERROR).rows()[:1]:
            raise MartError(f"{path}, line {line}: {parse_error}.")
    names: Names = {}
    for rows in chunks:
        for line, file_id, name in rows.select(LINE, "id", "name").drop_nulls().rows():
            if names.setdefault(file_id, name) != name:
                raise MartError(
                    f"{path}, line {line}: the id {file_id!r} is named both"
                    f" {names[file_id]!r} and {name!r}. Keep one of them."
                )
    return names


def map_names(names: Names, *columns: str) -> list[pl.Expr]:
    """Returns the renamed `columns`, each of which is AGENT or QUEUE."""
    return [pl.col(column).replace(select_names(names, column)) for column in columns if names]
