"""How a GIDB table is declared, together with the IDB table that it copies."""

from dataclasses import dataclass

from resources.table import AUDIT, Column, Table, bigint, integer, utc_timestamp

SOURCE = "DATA_SOURCE_KEY"


@dataclass(frozen=True)
class IdbTable:
    """How a GIDB table is read from an IDB."""

    name: str
    gidb: Table
    required: tuple[str, ...]
    """Columns that the IDB must have, and that must not be null."""
    sequence: str | None
    """The increasing surrogate id that identifies new rows. A table without one is read in full."""


IDB_TABLES: dict[Table, IdbTable] = {}
"""In read order: a call precedes its details, so all details of an ended call are read."""


def declare_times(name: str, description: str) -> tuple[Column, Column]:
    return utc_timestamp(name, f"{description}, in UTC."), bigint(f"{name}_TS", f"{description}.")


def declare_event_table(
    name: str,
    description: str,
    *columns: Column,
    key: tuple[str, ...],
    time: str,
    end: str | None = None,
    required: tuple[str, ...] = (),
    sequence: str = "ID",
) -> Table:
    """Declares and registers a table that is read incrementally, by `sequence`."""
    table = Table(
        f"GIDB_{name}",
        description,
        "gidb",
        (SOURCE, *key),
        (
            bigint(sequence, "The source's row number; for a file, the line."),
            *columns,
            integer("GSYS_DOMAIN", "The data session that produced the row."),
            SOURCE_COLUMN,
            *AUDIT,
        ),
        time,
        end,
        is_raw_input=True,
    )
    IDB_TABLES[table] = IdbTable(name, table, (sequence, *key, time, *required), sequence)
    return table


def declare_snapshot_table(
    name: str, description: str, *columns: Column, key: tuple[str, ...] = ("ID",)
) -> Table:
    """Declares and registers a small table that is updated in place, and so is read in full."""
    columns = (*columns, SOURCE_COLUMN, *AUDIT)
    table = Table(f"GIDB_{name}", description, "gidb_configuration", (SOURCE, *key), columns)
    IDB_TABLES[table] = IdbTable(name, table, key, None)
    return table


def declare_config_table(name: str, kind: str, *columns: Column) -> Table:
    return declare_snapshot_table(
        name,
        f"One {kind} of the configuration, deleted or not.",
        integer("ID", "Its DBID."),
        *columns,
        integer("STATE", "1 enabled, 2 disabled."),
        *_LIFETIME_COLUMNS,
        *declare_times("LASTCHANGE", "Its last change"),
    )


def declare_link_table(name: str, description: str, *columns: Column) -> Table:
    return declare_snapshot_table(
        name, description, bigint("ID", "The source's row number."), *columns, *_LIFETIME_COLUMNS
    )


SOURCE_COLUMN = integer(SOURCE, "The source that the row came from, in CTL_DS.")
_LIFETIME_COLUMNS = (
    integer("STATUS", "1 active, 2 deleted."),
    *declare_times("CREATED", "When ICON first saw it"),
    *declare_times("DELETED", "Its deletion"),
)
