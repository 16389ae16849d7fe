"""Commands that load files."""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from infomart_assets.cli.operate import run_cycle_and_report
from infomart_assets.cli.shared import connect_mart
from infomart_assets.cli.source import source

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_MAX_DISPLAYED_RANGES = 8


class _FormatChoice(click.Choice[str]):
    """Reads the registry on first use, as it imports Polars, which `infomart --help` avoids."""

    def __init__(self) -> None:
        self.case_sensitive = True

    @property
    def choices(self) -> list[str]:  # type: ignore[override]
        from infomart_assets.model.formats.registry import FORMATS

        return sorted(FORMATS, key=lambda name: FORMATS[name].needs_mapping)


def _add_reader_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--format", "kind", type=_FormatChoice(), help="By default, recognised from the files."
        ),
        click.option(
            "--mapping",
            metavar="FILE",
            help="Which column holds what, or a preset's name, such as `jira`.",
        ),
        click.option(
            "--names", type=_FILE, help="A table of `id` and `name` for agents and queues."
        ),
        click.option("--time-zone", "zone", help="Of times that name none; by default the mart's."),
    ):
        command = option(command)
    return command


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1)
@_add_reader_options
@click.option("--source", metavar="NAME", help="Keeps two systems of one format apart.")
@click.option(
    "--suggest-mapping",
    "sample",
    type=_FILE,
    help="Print a draft mapping for this table of calls or tickets, and load nothing.",
)
@click.pass_obj
def load(
    home: Path,
    /,
    files: tuple[str, ...],
    kind: str | None,
    mapping: str | None,
    sample: Path | None,
    **load_options: Any,
) -> None:
    """Load files of calls or tickets, then bring the mart up to date.

    A FILE may be a directory, or for `asterisk` the URL of the database with the queue_log table.
    """
    from infomart_assets.extract.load.file_loading import list_changed_days, load_files
    from infomart_assets.extract.load.recognition import suggest_mapping
    from infomart_assets.extract.load.watched_paths import Watch, sort_by_stem

    if sample:
        click.echo(suggest_mapping(sample, kind), nl=False)
        return
    if not files:
        raise click.MissingParameter(param_type="argument", param_hint="'FILE...'")
    paths: list[Path | str] = []
    for file in files:
        if Path(file).is_dir():
            paths += _sort_by_age(Watch(file, kind or "").list_paths())
        else:
            paths.append(file if "://" in file else Path(str(_FILE.convert(file, None, None))))
    # A wildcard expands in name order, which does not say which file corrects which.
    if list(files) == sorted(files) and all(Path(argument).is_file() for argument in files):
        paths = [*_sort_by_age(sort_by_stem(map(Path, files)))]
    mart = connect_mart(home)
    kind, mapping_path = _choose_layout(paths, kind, mapping)
    previous_commit = mart.lake.take_snapshot().commit_number
    for origin, row_counts in load_files(
        mart, paths, kind, mapping_path, warn=click.echo, **load_options
    ):
        click.echo(f"{origin}: {row_counts}")
        if row_counts.rejected:
            click.echo("  `infomart rejects` says why.")
    click.echo(
        f"Days changed: {_format_day_ranges(list_changed_days(mart, previous_commit)) or 'none'}"
    )
    run_cycle_and_report(home)


def _choose_layout(
    paths: Sequence[Path | str], kind: str | None, mapping: str | None
) -> tuple[str, Path | None]:
    from infomart_assets.extract.load.recognition import choose_layout

    layout = choose_layout(paths, kind, mapping)
    if layout.recognized_as:
        click.echo(f"Recognised the layout {layout.recognized_as}.")
    return layout.kind, layout.mapping


def _sort_by_age(paths: list[Path]) -> list[Path]:
    """Sorts the oldest first, so that a correction follows the export that it corrects."""
    return sorted(paths, key=lambda path: path.stat().st_mtime_ns)


def _format_day_ranges(days: list[date]) -> str:
    runs = groupby(enumerate(days), lambda pair: pair[1].toordinal() - pair[0])
    ranges = [[day for _, day in run] for _, run in runs]
    if len(ranges) > _MAX_DISPLAYED_RANGES:
        return f"{len(days):,}, from {days[0]} to {days[-1]}"
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in ranges)


@click.command()
@click.option("--source", "name", metavar="NAME", help="Only this source's.")
@click.option("--limit", default=100, type=click.IntRange(1), help="The most rows to show.")
@click.pass_obj
def rejects(home: Path, name: str | None, limit: int) -> None:
    """List the rows that were set aside, the latest load's first, with file, line and reason."""
    import polars as pl

    from infomart_assets.model.core.gidb import STG_REJECTS
    from infomart_assets.model.core.idb_tables import SOURCE
    from infomart_assets.runtime.source_registry import list_sources

    mart = connect_mart(home)
    keys = [candidate.key for candidate in list_sources(mart) if name in (None, candidate.name)]
    if name and not keys:
        raise click.BadParameter(f"there is no source named {name}.", param_hint="--source")
    rejected_rows = mart.lake.take_snapshot().scan(STG_REJECTS).filter(pl.col(SOURCE).is_in(keys))
    line = pl.col("POSITION").cast(pl.Float64, strict=False)
    page = (
        rejected_rows.sort(-pl.col("UPDATE_AUDIT_KEY"), "ORIGIN", line, "POSITION")
        .head(limit)
        .collect()
    )
    for origin, position, rule, text in page["ORIGIN", "POSITION", "RULE", "CONTENT"].rows():
        click.echo(f"{origin}:{position}: {rule}\n    {(text or '')[:200]!r}")
    total = rejected_rows.select(pl.len()).collect().item()
    click.echo(f"Rows set aside: {total:,}." + " --limit shows more." * (total > limit))


@source.command("watch")
@click.argument("name")
@click.argument("location", metavar="PLACE")
@_add_reader_options
@click.pass_obj
def watch_source(
    home: Path,
    /,
    name: str,
    location: str,
    kind: str | None,
    mapping: str | None,
    names: Path | None,
    zone: str | None,
) -> None:
    """Have every cycle load what is new in a directory, s3:// prefix or rotating log."""
    from infomart_assets.extract.load.watched_paths import Watch, add_watch
    from resources.storage import resolve_path

    path = resolve_path(location, Path.cwd())
    paths = Watch(str(path), kind or "").list_paths() if isinstance(path, Path) else []
    kind, mapping_path = _choose_layout(paths, kind, mapping)
    mapping, names_path = (str(file.absolute()) if file else None for file in (mapping_path, names))
    add_watch(connect_mart(home), name, Watch(str(path), kind, mapping, names_path, zone))
    click.echo(f"Watching {path} as source {name}. `infomart run` takes in what is there.")


@source.command("unwatch")
@click.argument("name")
@click.pass_obj
def unwatch_source(home: Path, name: str) -> None:
    """Stop watching. The source's data stays."""
    from infomart_assets.extract.load.watched_paths import remove_watch

    if not remove_watch(connect_mart(home), name):
        raise click.BadParameter(f"{name} is not being watched.", param_hint="NAME")
    click.echo(f"Source {name} is no longer watched. Its data stays.")


@source.command("files")
@click.argument("name")
@click.pass_obj
def list_files(home: Path, name: str) -> None:
    """List the files that have been loaded under this name, with their ids and days."""
    from infomart_assets.extract.files.file_manifest import get_address, list_loaded_files
    from infomart_assets.extract.load.file_selection import list_paths
    from infomart_assets.pipeline.jobs.source_removal import get_file_source

    mart = connect_mart(home)
    snapshot, source_key = mart.lake.take_snapshot(), get_file_source(mart, name).key
    files, paths = list_loaded_files(snapshot, source_key), list_paths(snapshot, source_key)
    paths_by_key = dict(paths.group_by("FILE_KEY").agg("PATH").rows())
    for key, origin, *times in files["FILE_KEY", "ORIGIN", "FIRST_TS", "LAST_TS"].rows():
        days = " to ".join(
            f"{datetime.fromtimestamp(timestamp, mart.zone).date()}"
            for timestamp in times
            if timestamp
        )
        click.echo(f"{key:>15}  {days or 'no records':24}  {origin}")
        for path in sorted(set(paths_by_key[key]) - {origin, get_address(origin)}):
            click.echo(f"{'':15}  {'also loaded from':24}  {path}")
