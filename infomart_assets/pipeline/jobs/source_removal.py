"""Removes a source, or one of its files, from the mart, with everything derived from it."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import polars as pl
import tomlkit

from infomart_assets.aggregate.finality.finality import ONCE_FINAL
from infomart_assets.extract.files.gidb_rows.fact_deletion import (
    build_interaction_filters,
    delete_matching_facts,
    read_column,
)
from infomart_assets.extract.idb import removal
from infomart_assets.extract.load import watched_paths
from infomart_assets.extract.load.file_loading import LOADERS
from infomart_assets.extract.load.file_selection import FileSelection, remove_selection, select_file
from infomart_assets.extract.ucce.registration import remove_member
from infomart_assets.mart import Mart
from infomart_assets.model.core import facts, gidb
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.quality import FINALITY
from infomart_assets.model.core.staging import FILE_KEY
from infomart_assets.model.iwd.facts import TASK_FACT
from infomart_assets.model.iwd.stages import SERVERS
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.job_run import EXTRACT, JobRun
from infomart_assets.runtime.source_registry import (
    CISCO_UCCE,
    IDB,
    Source,
    delete_source,
    get_site,
    list_sources,
)
from infomart_assets.transform.iwd.loading import remove_source_tasks
from resources.errors import MartError
from resources.lake import Snapshot
from resources.options import format_suggestion
from resources.storage import write_atomically
from resources.table import Table
from resources.transaction import Transaction
from resources.urls import PASSWORD_FILE
from resources.windows import ALL_TIME


def get_source(mart: Mart, name: str) -> Source:
    """Prefers the exact `name` to one that differs in letter case."""
    by_name = {source.name: source for source in list_sources(mart)}
    by_any_name = {source.name.lower(): source for source in by_name.values()} | by_name
    if source := by_any_name.get(name) or by_any_name.get(name.lower()):
        return source
    raise MartError(f"There is no source named {name}.{format_suggestion(name, tuple(by_name))}")


def get_file_source(mart: Mart, name: str) -> Source:
    if (source := get_source(mart, name)).kind == IDB:
        raise MartError(f"Source {name} is an IDB, and has no files.")
    return source


def count_interactions(mart: Mart, name: str) -> int:
    """Returns the number of interactions and tasks that `remove_source` would delete."""
    if _is_only_watched(mart, name):
        return 0
    source, snapshot = get_source(mart, name), mart.lake.take_snapshot()
    if source.kind == IDB:
        predicate = removal.select_interactions(snapshot, get_site(mart, source), source)
        return _count_rows(snapshot, [facts.INTERACTION_FACT], predicate)
    if _has_other_side(mart, source):
        return 0
    tables = (facts.INTERACTION_FACT, *TASK_FACT.tables)
    return _count_rows(snapshot, tables, pl.col(SOURCE) == source.key)


def _has_other_side(mart: Mart, source: Source) -> bool:
    return source.kind == CISCO_UCCE and len(get_site(mart, source).members) > 1


def describe_file_removal(mart: Mart, name: str, file: str) -> str:
    """Returns a phrase that names what `remove_file` would delete."""
    source, selection = _find_file(mart, name, file)
    if selection.remaining_path:
        return f"{file} and its 0 records"
    file_key = selection.entry[FILE_KEY].item()
    in_file = (pl.col(SOURCE) == source.key) & (pl.col(FILE_KEY) == file_key)
    record_count = _count_rows(
        mart.lake.take_snapshot(), LOADERS[source.kind].staging_tables, in_file
    )
    earlier_versions = (f"its earlier version {path}" for path in selection.earlier_paths)
    return ", and ".join([f"{file} and its {record_count:,} records", *earlier_versions])


def _count_rows(snapshot: Snapshot, tables: Iterable[Table], predicate: pl.Expr) -> int:
    counts = (snapshot.scan(table).filter(predicate).select(pl.len()) for table in tables)
    return sum(count.collect().item() for count in counts)


def _is_only_watched(mart: Mart, name: str) -> bool:
    """Returns True for a watched path from which no cycle has loaded a file yet."""
    return name in watched_paths.get_watches(mart) and all(
        source.name != name for source in list_sources(mart)
    )


def remove_source(mart: Mart, name: str) -> int:
    """Returns the number of interactions removed. The next cycle rebuilds their periods."""
    if _is_only_watched(mart, name):
        watched_paths.remove_watch(mart, name)
        return 0
    source = get_source(mart, name)
    watched_paths.remove_watch(mart, source.name)
    password_names = _get_password_names(mart, source)
    with JobRun(mart, EXTRACT) as job:
        interaction_count = job.transact(partial(_remove_source, job, source))
    _delete_passwords(mart.home / PASSWORD_FILE, password_names)
    return interaction_count


def _get_password_names(mart: Mart, source: Source) -> list[str]:
    """An Interaction Server has a further password for each database beside its main one."""
    databases = mart.control.get_state(SERVERS).get(source.name, ())
    return [source.password_name, *(f"{source.password_name}-{name}" for name in databases)]


def _delete_passwords(path: Path, names: list[str]) -> None:
    document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if path.exists() else "")
    if stored_names := [name for name in names if name in document.get("passwords", {})]:
        for name in stored_names:
            document.setdefault("passwords", {}).pop(name)
        with write_atomically(path) as temporary_path:
            temporary_path.touch(mode=0o600)
            temporary_path.write_text(tomlkit.dumps(document), encoding="utf-8")


def _remove_source(job: JobRun, source: Source, transaction: Transaction) -> int:
    transaction.stop_earlier_writers()
    delete_source(transaction, source)
    # Assessed again by the next cycle. With no source left, nothing would replace these rows.
    if len(list_sources(job.mart)) == 1:
        transaction.delete(FINALITY, transaction.scan(FINALITY).collect())
        transaction.set_state(ONCE_FINAL, [])
    if source.kind == IDB:
        return removal.delete_idb_rows(job, transaction, source)
    if _has_other_side(job.mart, source):
        remove_member(job, transaction, get_site(job.mart, source), source)
        return 0
    return _delete_loaded_rows(job, source, transaction)


def _delete_loaded_rows(job: JobRun, source: Source, transaction: Transaction) -> int:
    writer, in_source = IngestWriter(job, transaction, source), pl.col(SOURCE) == source.key
    read_all_values = partial(read_column, writer, window=ALL_TIME)
    interactions = read_all_values(facts.INTERACTION_FACT, "INTERACTION_ID", in_source)
    dbids = pl.concat(
        read_all_values(table, "ID", in_source) for table in (gidb.GC_AGENT, gidb.GC_ENDPOINT)
    )
    resources = read_all_values(
        RESOURCE, "RESOURCE_KEY", pl.col("RESOURCE_CFG_DBID").is_in(dbids.implode())
    )
    predicates = {
        SOURCE: in_source,
        **build_interaction_filters(writer, in_source, ALL_TIME),
        "RESOURCE_KEY": pl.col("RESOURCE_KEY").is_in(resources.implode()),
        **{
            key: pl.col(key).is_in(read_all_values(table, "ID", in_source).implode())
            for key, table in (("GROUP_KEY", gidb.GC_GROUP), ("SKILL_KEY", gidb.GC_SKILL))
        },
    }
    delete_matching_facts(
        writer, (*job.mart.catalog.extracted, *job.mart.catalog.transformed), predicates
    )
    return len(interactions) + remove_source_tasks(transaction, source)


def remove_file(mart: Mart, name: str, file: str) -> int:
    """Rebuilds the source from its other files. Returns the number of records removed."""
    source, selection = _find_file(mart, name, file)
    with JobRun(mart, EXTRACT) as job:
        return remove_selection(job, source, LOADERS[source.kind], selection)


def _find_file(mart: Mart, name: str, file: str) -> tuple[Source, FileSelection]:
    source = get_file_source(mart, name)
    if source.kind not in LOADERS or not LOADERS[source.kind].staging_tables:
        raise MartError(f"A source of the kind {source.kind} can only be removed whole.")
    return source, select_file(mart.lake.take_snapshot(), source, file)
