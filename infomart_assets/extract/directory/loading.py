"""Stores a directory file, and applies the directory to every file source."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from infomart_assets.extract.directory import conflicts
from infomart_assets.extract.directory.reading import read_directory
from infomart_assets.extract.files.loader import NAMES_STATE, rebuild_dirty_states
from infomart_assets.extract.files.readers.text_files import UTF_8
from infomart_assets.extract.files.renaming import apply_names
from infomart_assets.extract.load.file_loading import LOADERS
from infomart_assets.mart import Mart
from infomart_assets.model.core.directory import (
    MEMBER_KINDS,
    QUEUES,
    STG_DIRECTORY,
    MemberKind,
)
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.resource_names import select_names
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.job_run import EXTRACT, JobRun
from infomart_assets.runtime.source_registry import Source, list_sources
from resources.options import format_suggestion
from resources.transaction import Transaction


def load_directory(
    mart: Mart, path: Path, encoding: str = UTF_8, date_format: str | None = None
) -> tuple[str, list[str]]:
    """Returns a summary and the warnings. The next cycle restates the affected periods."""
    rows, unused_headers = read_directory(path, mart.zone, encoding, date_format)
    stored_rows = mart.lake.take_snapshot().scan(STG_DIRECTORY).collect()
    with JobRun(mart, EXTRACT) as job:
        job.transact(partial(_store_rows, str(path.resolve()), rows))
        for source in _list_file_sources(mart):
            job.transact(partial(_rename_members, job, source), DATA_SOURCE_KEY=source.key)
            rebuild_dirty_states(job, source, LOADERS[source.kind])
    warnings = [f"{path}: the column {header!r} is not used." for header in unused_headers]
    for problems in (*_find_problems(mart, rows), _find_dropped_memberships(stored_rows, rows)):
        warnings += conflicts.format_problems(problems)
    members, groups = ("queues", "groups") if QUEUES.name in rows["KIND"] else ("agents", "teams")
    member_count, group_count = (
        rows[name].drop_nulls().n_unique() for name in ("MEMBER", "GROUP_NAME")
    )
    return f"{path}: {member_count:,} {members} in {group_count:,} {groups}", warnings


def _list_file_sources(mart: Mart) -> list[Source]:
    return [
        source
        for source in list_sources(mart)
        if source.kind in LOADERS and LOADERS[source.kind].staging_tables
    ]


def _store_rows(path: str, rows: pl.DataFrame, transaction: Transaction) -> None:
    """Replaces the earlier version of the file, and other files' rows for the same members."""
    stored = transaction.scan(STG_DIRECTORY).collect()
    other_rows = stored.filter(pl.col("PATH") != path).join(rows, ["KIND", "MEMBER"], "anti")
    directory = pl.concat([other_rows, rows])
    conflicts.check_consistency(directory)
    transaction.replace(STG_DIRECTORY, stored, directory)


def _rename_members(job: JobRun, source: Source, transaction: Transaction) -> None:
    apply_names(IngestWriter(job, transaction, source), LOADERS[source.kind], {})


def _find_problems(mart: Mart, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yields the `rows` that are valid but may be mistakes, each with its `problem`."""
    first_rows = rows.unique("MEMBER", keep="first", maintain_order=True)
    for kind in MEMBER_KINDS:
        yield _find_unknown_members(mart, kind, first_rows.filter(KIND=kind.name))
    yield first_rows.filter(pl.col("GROUP_NAME").is_null(), pl.col("NAME").is_null()).with_columns(
        problem=pl.format("{} has no team or group", "MEMBER")
    )
    yield conflicts.find_overlaps(rows.filter(KIND=QUEUES.name)).with_columns(
        problem=pl.format("{}. The queue counts in both", "problem")
    )
    first_member = pl.first("MEMBER").over("NAME")
    yield (
        rows.drop_nulls("NAME")
        .unique("MEMBER", keep="first", maintain_order=True)
        .with_columns(
            problem=pl.when(pl.col("MEMBER") != first_member).then(
                pl.format(
                    "{} and {} are both named {}, and count as one", first_member, "MEMBER", "NAME"
                )
            )
        )
    )


def _find_dropped_memberships(stored_rows: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Returns other files' memberships that `rows` replace with a history that begins later."""
    start = pl.col("START_TS").fill_null(0)
    first_starts = rows.group_by("KIND", "MEMBER").agg(
        first_start=start.filter(pl.col("GROUP_NAME").is_not_null()).min(),
        new_path=pl.first("PATH"),
    )
    problem = pl.format(
        "the membership of {} in {} is removed, since {} replaces that whole history."
        " To keep it, repeat it there",
        *("MEMBER", "GROUP_NAME", "new_path"),
    )
    return (
        stored_rows.drop_nulls("GROUP_NAME")
        .join(first_starts, ["KIND", "MEMBER"])
        .filter(pl.col("PATH") != pl.col("new_path"))
        .filter((start < pl.col("first_start")).fill_null(True))
        .with_columns(problem=problem)
    )


def _find_unknown_members(mart: Mart, kind: MemberKind, rows: pl.DataFrame) -> pl.DataFrame:
    objects, loaded_ids = mart.lake.take_snapshot().scan(kind.table).collect(), set[str]()
    for source in _list_file_sources(mart):
        names = select_names(mart.control.get_state(NAMES_STATE.format(source.key)), kind.name)
        loaded_names = set(objects.filter(pl.col(SOURCE) == source.key)[kind.name_column])
        loaded_ids |= loaded_names | {key for key, name in names.items() if name in loaded_names}
    unknown_rows = rows.filter(~pl.col("MEMBER").is_in(list(loaded_ids)))
    # Searching for a similar name is slow, so only the lines that are listed get a suggestion.
    listed_members = unknown_rows["MEMBER"].head(conflicts.MAX_LISTED_PROBLEMS)
    hints = {member: format_suggestion(member, loaded_ids) for member in listed_members}
    problem = pl.format(
        f"the {kind.name.lower()} '{{}}' is unknown. The line applies once a file has it.{{}}",
        "MEMBER",
        pl.col("MEMBER").replace_strict(hints, default="", return_dtype=pl.String),
    )
    return unknown_rows.with_columns(problem=problem.str.strip_suffix("."))
