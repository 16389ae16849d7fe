"""The assertions that must hold after fault injection ends."""

import polars as pl
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

from benchmarks.chaos.reader import get_file_names
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from resources.control_tables import CTL_PENDING
from tests.support.contents import Contents
from tests.support.publishing import assert_served


def assert_equal(mart, rebuilt):
    assert mart.control.read_frame(CTL_PENDING).is_empty(), "work is still pending"
    for (name, actual), (_, expected) in zip(
        _iter_comparable_frames(mart), _iter_comparable_frames(rebuilt), strict=True
    ):
        try:
            assert_frame_equal(actual.sort(pl.all()), expected.sort(pl.all()))
        except AssertionError as error:
            raise AssertionError(f"{name} differs from a rebuild: {error}") from None


def _iter_comparable_frames(mart):
    contents, catalog = Contents(mart), mart.catalog
    # An ICON-generated id has a suffix that identifies the HA member it was read from.
    without_suffix = pl.col(pl.String).str.replace(r"@\d+$", "")
    for table in (*catalog.transformed, *catalog.aggregated):
        if table.time:
            yield table.name, contents.read_resolved(table.name).with_columns(without_suffix)
    for table in catalog.intervals:
        if table.time == PERIOD_KEY:
            # Cisco's ids derive from surrogate keys, which may differ between marts.
            counts = (column.name for column in table.columns if column.default == 0)
            yield (
                table.name,
                mart.lake.take_snapshot().scan(table).select(PERIOD_KEY, *counts).collect(),
            )


def assert_copies_are_current(mart, url):
    assert_served(mart, url)
    snapshot = mart.lake.take_snapshot()
    for table in mart.catalog.tables.values():
        if committed := get_file_names(file.path for file in snapshot.list_files(table)):
            logged = get_file_names(DeltaTable(mart.home / "lake" / table.name).file_uris())
            assert logged == committed, f"the Delta log of {table.name} is behind"
