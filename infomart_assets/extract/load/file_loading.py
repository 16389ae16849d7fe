"""Loads files of any format into GIDB in batches, and accounts for every row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.extract.files import file_manifest
from infomart_assets.extract.files.inputs import (
    IS_REJECTED,
    IS_VALID,
    Input,
    buffer_inputs,
    format_rejects,
    iter_batches,
)
from infomart_assets.extract.files.loader import (
    INPUT,
    Loader,
    Names,
    read_names,
    rebuild_dirty_states,
)
from infomart_assets.extract.files.readers.text_files import LINE, TEXT
from infomart_assets.extract.files.readers.workbooks import convert_to_text
from infomart_assets.extract.files.renaming import apply_names
from infomart_assets.extract.files.revisions import LoadPlan
from infomart_assets.extract.files.unloading import delete_previous_rejects
from infomart_assets.extract.load.default_source import choose_source_name
from infomart_assets.mart import Mart
from infomart_assets.model.core import gidb
from infomart_assets.model.formats.registry import FORMATS
from infomart_assets.runtime.ingest_writer import IngestWriter, RowCounts
from infomart_assets.runtime.job_run import EXTRACT, JobRun
from infomart_assets.runtime.source_registry import (
    Source,
    check_name,
    insert_source,
    list_sources,
    update_unavailable_measures,
)
from resources.errors import MartError
from resources.history import ChangeCursor
from resources.options import parse_time_zone, read_toml
from resources.prefetch import prefetch_items
from resources.transaction import Transaction
from resources.urls import parse_url, with_password, without_password
from resources.windows import Window, get_bounding_window

LOADERS: dict[str, Loader] = {
    name: resolve_name(source_format.loader)() for name, source_format in FORMATS.items()
}
_OVERLAPS = (
    "Calls answered while the agent was logged as talking in another: {:,}."
    " A transfer may not have been logged; see the view ASTERISK_OVERLAPS."
)


@dataclass(frozen=True)
class LoadConfig:
    """The settings for reading files, and the source that they are loaded into."""

    loader: Loader
    source: Source
    names: Names
    zone: ZoneInfo

    @classmethod
    def from_arguments(
        cls,
        mart: Mart,
        kind: str,
        mapping: Path | None = None,
        source: str | None = None,
        names: Path | None = None,
        zone: str | None = None,
    ) -> LoadConfig:
        if FORMATS[kind].needs_mapping and not mapping:
            raise MartError(f"--format {kind} needs --mapping FILE.")
        if mapping and not FORMATS[kind].takes_mapping:
            kinds = " or ".join(entry.name for entry in FORMATS.values() if entry.takes_mapping)
            raise MartError(f"--mapping FILE goes with --format {kinds}, and only those.")
        if names and not LOADERS[kind].staging_tables:
            raise MartError(f"--names is not for {kind}, whose columns hold the names.")
        loader, name = LOADERS[kind].configure(kind, mapping, source)
        check_name(name)
        try:
            load_zone = parse_time_zone(zone) if zone else mart.zone
        except ValueError as error:
            raise MartError(f"--time-zone: {error}") from None
        return cls(loader, Source(0, name, kind), read_names(names) if names else {}, load_zone)

    def open_file(
        self, path: Path, origin: str, temporary_directory: Path, with_digest: bool = True
    ) -> Input:
        """Raises MartError for a file in another format. Messages refer to it as `origin`."""
        text_path = path

        def add_origin(error: MartError) -> MartError:
            message = str(error).replace(str(text_path), origin)
            return MartError(message if origin in message else f"{origin}: {message}")

        def translate_errors(chunks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
            try:
                yield from chunks
            except MartError as error:
                raise add_origin(error) from None

        try:
            text_path = convert_to_text(path, temporary_directory)
            chunks = self.loader.read(text_path, self.zone)
            digest = file_manifest.hash_content(text_path) if with_digest else None
            address = file_manifest.get_address(origin)
            if self.loader.is_log(text_path):
                settings, identity = "", file_manifest.identify_log(text_path)
                new_key = identity.key
            else:
                settings = self.loader.describe_settings(self.zone)
                identity = file_manifest.identify_file(text_path, origin, settings)
                new_key = file_manifest.create_identity(digest or "", address, settings).key
            return Input(
                origin,
                address,
                identity,
                translate_errors(chunks),
                new_key,
                file_manifest.hash_text(settings),
                digest,
            )
        except MartError as error:
            raise add_origin(error) from None

    def open_database(self, mart: Mart, address: str) -> Input:
        if not FORMATS[self.source.kind].reads_database:
            kinds = " or ".join(entry.name for entry in FORMATS.values() if entry.reads_database)
            raise MartError(f"Only --format {kinds} reads a database.")
        url = with_password(parse_url(address), mart.home, self.source.password_name)
        redacted_url, chunks = (
            without_password(url),
            self.loader.read_database(self.source.name, url, self.zone),
        )
        identity = file_manifest.create_identity(
            redacted_url, settings := self.loader.describe_settings(self.zone)
        )
        return Input(
            redacted_url,
            redacted_url,
            identity,
            chunks,
            identity.key,
            file_manifest.hash_text(settings),
            is_file=False,
        )

    def plan_inputs(self, job: JobRun, inputs: Sequence[Input]) -> LoadPlan:
        """Compares buffered inputs with the files loaded before. Changes no record."""
        plan = LoadPlan(job, self._find_source(job.mart) or self.source, self.loader)
        plan.add_inputs([file_input for file_input in inputs if not file_input.load_error])
        return plan

    def ingest_inputs(
        self,
        job: JobRun,
        plan: LoadPlan,
        inputs: Sequence[Input],
        warn: Callable[[str], object] = lambda _: None,
    ) -> Iterator[Input]:
        """Yields each input that has no `load_error`, with its row counts, once it is stored."""
        inputs = [file_input for file_input in inputs if not file_input.load_error]
        plan.delete_superseded_records()
        for records, finished in prefetch_items(iter_batches(self.loader, inputs)):
            if records is not None:
                registered_source = job.transact(partial(self._ensure_source, job.mart))
                store = partial(self._store, job, registered_source, inputs, records)
                counts_by_input, windows, warning = job.transact(
                    store, DATA_SOURCE_KEY=registered_source.key
                )
                for index, row_counts in counts_by_input.items():
                    inputs[index].row_counts += row_counts
                for index, window in windows.items():
                    inputs[index].extend_window(window)
                if warning:
                    warn(warning)
            yield from finished
        if source := self._find_source(job.mart):
            if overlaps := rebuild_dirty_states(job, source, self.loader):
                warn(_OVERLAPS.format(overlaps))
            # Done last, so that an interrupted load is completed on retry, not skipped as a
            # duplicate.
            stored_inputs = [file_input for file_input in inputs if file_input.row_counts.read]
            job.transact(partial(plan.finish_load, source, stored_inputs))

    def _find_source(self, mart: Mart) -> Source | None:
        for source in list_sources(mart):
            if source.name == self.source.name:
                if type(LOADERS.get(source.kind)) is not type(LOADERS[self.source.kind]):
                    raise MartError(
                        f"{source.name} is a source of the kind {source.kind}."
                        " Choose another name with --source."
                    )
                return source
        return None

    def _ensure_source(self, mart: Mart, transaction: Transaction) -> Source:
        if source := self._find_source(mart):
            update_unavailable_measures(transaction, source, self.loader.unavailable)
            return source
        unavailable = ",".join(self.loader.unavailable)
        return insert_source(transaction, replace(self.source, unavailable=unavailable))

    def _store(
        self,
        job: JobRun,
        source: Source,
        inputs: Sequence[Input],
        records: pl.DataFrame,
        transaction: Transaction,
    ) -> tuple[dict[int, RowCounts], dict[int, Window], str | None]:
        writer = IngestWriter(job, transaction, source)
        names = apply_names(writer, self.loader, self.names)
        repeat_indices = [index for index in records[INPUT].unique() if inputs[index].is_repeat]
        is_new = ~pl.col(INPUT).is_in(repeat_indices)
        new_records = self.loader.assign_ids(writer, records.drop(TEXT).filter(IS_VALID, is_new))
        used, warning = self.loader.store(writer, new_records, names)
        used_by_input = used.partition_by(INPUT, as_dict=True)
        rejects = records.filter(IS_REJECTED).partition_by(INPUT, as_dict=True)
        totals = (
            records.select(INPUT, "ignored", time=pl.when(IS_VALID).then("START_TS"))
            .group_by(INPUT)
            .agg(pl.len(), pl.sum("ignored"), first=pl.min("time"), last=pl.max("time"))
            .sort(INPUT)
        )
        delete_previous_rejects(
            writer,
            # A line that continues from the previous batch keeps its rejects from that batch.
            [
                (inputs[index].identity.digest, first + bool(inputs[index].row_counts.read), last)
                for index, first, last in records.group_by(INPUT)
                .agg(pl.min(LINE), last=pl.max(LINE))
                .rows()
                if not inputs[index].is_superseded
            ],
        )
        counts_by_input, windows, files = {}, {}, []
        for index, read_count, ignored, first, last in totals.rows():
            file_input, rejected_rows = inputs[index], rejects.get((index,), ())
            times = used_by_input.get((index,), used.clear())["END_TS"]
            repeated = read_count - ignored - len(rejected_rows) - len(times)
            counts_by_input[index] = RowCounts(len(times), repeated, ignored, len(rejected_rows))
            name = PurePath(file_input.origin).name
            if isinstance(rejected_rows, pl.DataFrame) and not file_input.is_superseded:
                writer.reject(name, file_input.identity.digest, format_rejects(rejected_rows))
            call_times = pl.DataFrame({"CREATED_TS": times, "TERMINATED_TS": times})
            writer.record_counts(name, counts_by_input[index], gidb.G_CALL, call_times)
            if not file_input.is_repeat:
                windows[index] = get_bounding_window(pl.Series([first, last], dtype=pl.Int64))
                files.append((file_input.origin, file_input.identity, windows[index]))
        file_manifest.record_loaded_files(writer, files)
        return counts_by_input, windows, warning


def load_files(
    mart: Mart,
    paths: Sequence[Path | str],
    kind: str,
    mapping_path: Path | None = None,
    *,
    source: str | None = None,
    names: Path | None = None,
    zone: str | None = None,
    warn: Callable[[str], object] = lambda _: None,
) -> Iterator[tuple[str, RowCounts]]:
    """Loads nothing unless all inputs are fully readable. A string in `paths` is a database URL."""
    load = LoadConfig.from_arguments(mart, kind, mapping_path, source, names, zone)
    with TemporaryDirectory() as temporary_directory, JobRun(mart, EXTRACT) as job:
        inputs = _read_inputs(mart, load, paths, Path(temporary_directory))
        if not (source or (mapping_path and "source" in read_toml(mapping_path))):
            source_name = choose_source_name(job, load.source, load.loader, load.zone, inputs)
            if source_name != load.source.name:
                warn(f"Loading into source {source_name}, which has these files. See --source.")
                # The name is a default for the queue and the tenant, so the files are read again.
                load = LoadConfig.from_arguments(mart, kind, mapping_path, source_name, names, zone)
                inputs = _read_inputs(mart, load, paths, Path(temporary_directory))
        plan = load.plan_inputs(job, inputs)
        _raise_load_errors(inputs)
        for file_input in load.ingest_inputs(job, plan, inputs, warn):
            yield file_input.origin, file_input.row_counts


def _read_inputs(
    mart: Mart, load: LoadConfig, paths: Sequence[Path | str], temporary_directory: Path
) -> list[Input]:
    inputs = [
        load.open_file(path, str(path), temporary_directory)
        if isinstance(path, Path)
        else load.open_database(mart, path)
        for path in paths
    ]
    buffer_inputs(load.loader, inputs, temporary_directory)
    _raise_load_errors(inputs)
    return inputs


def _raise_load_errors(inputs: Sequence[Input]) -> None:
    if load_errors := [
        str(file_input.load_error) for file_input in inputs if file_input.load_error
    ]:
        raise MartError(" ".join(load_errors[:3]))


def list_changed_days(mart: Mart, since_commit: int) -> list[date]:
    """Returns the local days whose calls or agent activity changed after `since_commit`."""
    tables = [
        table
        for name, table in mart.catalog.tables.items()
        if name.startswith("GIDB_") and table.time
    ]
    changes = ChangeCursor(mart.lake.take_snapshot(), since_commit).read_windows(tables)
    windows = chain.from_iterable(changes.values())
    return sorted({day for window in windows for day in window.list_local_days(mart.zone)})
