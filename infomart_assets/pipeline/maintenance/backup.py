"""Backs up one commit of a mart while cycles run, and restores a backup as a new mart."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import tomlkit

from infomart_assets.mart import (
    CONTROL_PASSWORD,
    FORMAT_STATE,
    FORMAT_VERSION,
    OPTIONS_FILE,
    URL_OPTIONS,
    Mart,
    get_control_url,
    resolve_empty_lake,
)
from infomart_assets.model.core import settings
from infomart_assets.model.core.home_location import HOME_STATE, LOCATION_STATE
from infomart_assets.pipeline.maintenance.migrate import migrate_mart
from infomart_assets.serving.publish.publishing import publish_mart
from infomart_assets.serving.publish.schema import SERVED_STATE_PREFIX
from resources import storage
from resources.control import LAST_COMMIT, Control
from resources.control_tables import CONTROL_TABLES, CTL_LAKE_FILE, CTL_LAKE_TABLE, CTL_STATE
from resources.delta_log import sync_delta_logs
from resources.errors import DamagedFileError, MartError
from resources.integrity import (
    CHECKSUMS_STATE,
    MISSING,
    ExpectedContent,
    compute_checksum,
    find_defect,
    parse_checksum,
)
from resources.lake import LakeFile
from resources.options import write_option
from resources.storage import StoragePath
from resources.table import Table
from resources.urls import PASSWORD_FILE, parse_url, store_password, without_password

_MANIFEST = "backup.json"
_CHECKSUMS = "control-table-checksums"
_COPY_THREAD_COUNT = 8
_HOME_FILE_PATTERNS = ("*.toml", "*.ss", "mart-id")


def create_backup(mart: Mart, directory: Path) -> int:
    """Writes a backup to `directory`, and returns the number of the commit that was copied."""
    _require_empty(directory)
    existed = directory.exists()
    try:
        return _write_backup(mart, directory)
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        if existed:
            directory.mkdir(exist_ok=True)
        raise


def _write_backup(mart: Mart, directory: Path) -> int:
    tables = _copy_last_commit(mart, directory / "lake")
    # The copies are verified, so that a fault of the target disk is detected too.
    for file, defect in _find_damaged_copies(directory, tables).items():
        if mart.lake.find_defects([file]):
            raise DamagedFileError(mart.lake.get_address(file), defect)
        raise MartError(f"The copy of {file.path} in {directory} {defect}. Check that disk.")
    home_files = (path for pattern in _HOME_FILE_PATTERNS for path in mart.home.glob(pattern))
    _copy_files(
        mart.home,
        directory / "home",
        {home_file.name for home_file in home_files if not _contains_passwords(home_file)},
    )
    for table, rows in tables.items():
        rows.write_parquet(directory / f"{table.name}.parquet")
    state = dict(tables[CTL_STATE].select("NAME", "VALUE").rows())
    manifest = {key.name: int(state[key.name]) for key in (FORMAT_STATE, LAST_COMMIT)}
    checksums = {
        file.name: compute_checksum(file.read_bytes()) for file in directory.glob("*.parquet")
    }
    # Written last: a directory without the manifest is an incomplete backup.
    (directory / _MANIFEST).write_text(json.dumps(manifest | {_CHECKSUMS: checksums}))
    return manifest[LAST_COMMIT.name]


def _find_damaged_copies(directory: Path, tables: dict[Table, pl.DataFrame]) -> dict[LakeFile, str]:
    states = dict(tables[CTL_STATE].select("NAME", "VALUE").rows())
    checksums = json.loads(states.get(CHECKSUMS_STATE.name, "{}"))
    defects = {}
    for row in tables[CTL_LAKE_FILE].rows():
        file = LakeFile(*row[: len(LakeFile._fields)])
        expected = ExpectedContent(
            file.bytes, parse_checksum(file.path) or checksums.get(file.path)
        )
        if defect := find_defect(directory / "lake" / file.path, expected):
            defects[file] = defect
    return defects


def _contains_passwords(file: Path) -> bool:
    # A tenant accounts file has the same suffix as a custom aggregate.
    return file.name == PASSWORD_FILE or (
        file.suffix == ".ss" and b"password:" in file.read_bytes()
    )


def _copy_last_commit(mart: Mart, target: Path) -> dict[Table, pl.DataFrame]:
    """Copies the last commit's files to `target`, and returns its control tables.

    If a file expires during the copy, a later commit is copied instead.
    """
    copied: set[str] = set()
    missing: set[str] = set()
    while True:
        tables = mart.control.dump()
        tables[CTL_LAKE_FILE] = tables[CTL_LAKE_FILE].filter(pl.col("REMOVED_COMMIT").is_null())
        required = set(tables[CTL_LAKE_FILE]["PATH"])
        if missing & required:
            raise DamagedFileError(str(mart.lake.root / min(missing & required)), MISSING)
        # Files are immutable, so each iteration copies only the new ones.
        storage.remove_files(target, list(copied - required))
        missing, copied = _copy_files(mart.lake.root, target, required - copied), required
        if not missing:
            return tables


def restore_backup(
    directory: Path, home: Path, database: str | None, lake: str | None = None
) -> Mart:
    """Creates a mart from a backup, with a database and a lake separate from the original's."""
    tables = _read_backup(directory)
    _require_empty(home)
    root = resolve_empty_lake(lake) if lake else home / settings.LAKE.default
    url = get_control_url(home.resolve(), database)
    if url.get_backend_name() not in ("sqlite", "postgresql"):
        raise MartError("The mart's database must be PostgreSQL or SQLite.")
    home.mkdir(parents=True, exist_ok=True)
    control = Control(url)
    control.require_no_mart()
    _copy_files(directory / "lake", root, set(tables[CTL_LAKE_FILE]["PATH"]))
    # The Delta logs and the published tables are rebuilt from the files.
    tables[CTL_LAKE_TABLE] = tables[CTL_LAKE_TABLE].drop("LOGGED_COMMIT", "DELTA_VERSION")
    tables[CTL_STATE] = tables[CTL_STATE].filter(
        ~pl.col("NAME").str.starts_with(SERVED_STATE_PREFIX), pl.col("NAME") != LOCATION_STATE.name
    )
    control.create({HOME_STATE: str(home.resolve())}, tables)

    shutil.copytree(directory / "home", home, dirs_exist_ok=True)
    options = tomlkit.parse((home / OPTIONS_FILE).read_text(encoding="utf-8-sig"))
    # These options point to storage that the original mart may still be using.
    for option in (settings.DATABASE, settings.LAKE, *URL_OPTIONS):
        options.get(option.section, {}).pop(option.name, None)
    (home / OPTIONS_FILE).write_text(tomlkit.dumps(options), encoding="utf-8")
    if database:
        store_password(parse_url(database), home, CONTROL_PASSWORD)
        write_option(
            home / OPTIONS_FILE,
            settings.DATABASE.section,
            settings.DATABASE.name,
            without_password(url),
        )
    if lake:
        write_option(home / OPTIONS_FILE, settings.LAKE.section, settings.LAKE.name, str(root))
    migrate_mart(home)
    mart = Mart(home)
    sync_delta_logs(mart.lake, mart.catalog.tables.values())
    publish_mart(mart)
    return mart


def _read_backup(directory: Path) -> dict[Table, pl.DataFrame]:
    if not (directory / _MANIFEST).is_file():
        raise MartError(f"{directory} is not a finished backup: it has no {_MANIFEST}.")
    try:
        manifest = json.loads((directory / _MANIFEST).read_text())
        if (stored := manifest[FORMAT_STATE.name]) > FORMAT_VERSION:
            raise MartError(
                f"This backup has format {stored}, and this release reads format {FORMAT_VERSION}."
                " Restore it with the release that made it, or a later one."
            )
        for name, checksum in manifest.get(_CHECKSUMS, {}).items():
            if compute_checksum((directory / name).read_bytes()) != checksum:
                raise MartError(f"The backup {directory} is damaged: {name} fails its checksum.")
        tables = {
            table: pl.read_parquet(directory / f"{table.name}.parquet", glob=False)
            for table in CONTROL_TABLES
        }
    except ValueError, KeyError, FileNotFoundError, pl.exceptions.PolarsError:
        raise MartError(
            f"The backup {directory} is damaged: its control tables cannot be read."
        ) from None
    for file, defect in _find_damaged_copies(directory, tables).items():
        raise MartError(f"The backup {directory} is damaged: {file.path} {defect}.")
    return tables


def _require_empty(directory: Path) -> None:
    if directory.exists() and any(directory.iterdir()):
        raise MartError(f"{directory} is not empty. Specify a new directory.")


def _copy_files(source: StoragePath, target: StoragePath, paths: set[str]) -> set[str]:
    """Copies `paths` from `source` to `target`, and returns those missing from `source`."""
    with ThreadPoolExecutor(_COPY_THREAD_COUNT) as pool:
        results = pool.map(lambda path: storage.copy_file(source / path, target / path), paths)
        return {path for path, is_copied in zip(paths, results, strict=True) if not is_copied}
