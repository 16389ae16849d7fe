"""iWD's dimensions: the static ones, those of the configuration, and those that tasks fill."""

from dataclasses import replace
from typing import Any, NamedTuple

from infomart_assets.model.iwd.fields import CUSTOM_DIMS, EVENTS
from resources.table import (
    AUDIT,
    CREATE_AUDIT_KEY,
    UPDATE_AUDIT_KEY,
    Column,
    Table,
    bigint,
    date,
    integer,
    text,
    utc_timestamp,
)

STATIC, DYNAMIC = "iwd_static_dimensions", "iwd_dimensions"
_RESERVED_NAMES = ("TENANT", "MEDIA_TYPE", "INTERACTION_TYPE", "SKILL", "AGENT")
"""Names of Info Mart's tables, and of Cisco's."""
_AUDIT_NAMES = {
    "CREATED_ETL_AUDIT_KEY": CREATE_AUDIT_KEY,
    "UPDATED_ETL_AUDIT_KEY": UPDATE_AUDIT_KEY,
}
IWD_AUDIT = (
    *AUDIT,
    *(
        Column(name, "bigint", f"iWD's name for {original}.", copy_of=original)
        for name, original in _AUDIT_NAMES.items()
    ),
)


def declare_iwd_table(
    name: str,
    description: str,
    group: str,
    key: tuple[str, ...],
    *columns: Column,
    **table_options: Any,
) -> Table:
    unique = f"IWD_{name}" if name in _RESERVED_NAMES else name
    return Table(unique, description, group, key, columns, qualified=f"iwd.{name}", **table_options)


def _declare_dimension(name: str, description: str, group: str, *columns: Column) -> Table:
    key = integer(f"{name}_KEY", "The row's key.")
    if group == STATIC:
        return declare_iwd_table(name, description, group, (key.name,), key, *columns)
    columns = (key, *columns, *IWD_AUDIT)
    return declare_iwd_table(
        name, description, group, (key.name,), *columns, upstream=(EVENTS.name,)
    )


def declare_foreign_key(
    dimension: Table, name: str | None = None, description: str | None = None
) -> Column:
    """Returns a column that references `dimension`."""
    noun = dimension.key[0].removesuffix("_KEY").lower().replace("_", " ")
    return integer(name or dimension.key[0], description or f"The {noun}.", -2, dimension.name)


WIDTHS = (5, 10, 50, 100, 500, 1000)
AGE_RANGES = {"15MIN": 15, "1HOUR": 60, "4HOUR": 240, "8HOUR": 480, "1DAY": 1440, "WEEK": 10080}


def _declare_bands(name: str) -> Table:
    columns = (
        column
        for width in WIDTHS
        for column in (
            text(f"{name}_RANGE_{width}", f"Its range of {width}, such as 1-{width}."),
            integer(f"{name}_RANGE_{width}_START", "That range's least value."),
            integer(f"{name}_RANGE_{width}_END", "That range's greatest value."),
        )
    )
    description = "One value up to 100, or one band of 5 up to 50,000. The key is its least value."
    return _declare_dimension(name, description, STATIC, *columns)


PRIORITY, BUSINESS_VALUE = _declare_bands("PRIORITY"), _declare_bands("BUSINESS_VALUE")
AGE = _declare_dimension(
    "AGE",
    "One band of a task's age.",
    STATIC,
    integer("AGE_MINUTES", "The age at which the band begins."),
    *(
        text(f"AGE_RANGE_{step}", f"Its label, in steps of {step.lower()} or more.")
        for step in AGE_RANGES
    ),
)
EVENT_DATE = _declare_dimension(
    "EVENT_DATE",
    "One local day from 1990 to 2037. The key reads as YYYYMMDD.",
    STATIC,
    date("EVENT_DATE", "The day."),
    text("EVENT_DATE_STR", "As YYYY-MM-DD."),
    text("DAY_NAME", "Such as Friday."),
    text("MONTH_NAME", "Such as July."),
    *(
        (date if name.endswith("_DATE") else integer)(name, f"DATE_TIME's CAL_{name}.")
        for name in (
            *(f"DAY_NUM_IN_{period}" for period in ("WEEK", "MONTH", "YEAR")),
            *(f"{period}_NUM_IN_YEAR" for period in ("WEEK", "MONTH", "QUARTER")),
            *("WEEK_START_DATE", "WEEK_END_DATE", "YEAR_NUM"),
        )
    ),
)
EVENT_TIME = _declare_dimension(
    "EVENT_TIME",
    "One minute of the local day. The key counts minutes from midnight.",
    STATIC,
    text("EVENT_TIME_STR_24", "Such as 15:04."),
    text("EVENT_TIME_STR_12", "Such as 03:04 PM."),
    integer("HOUR_24", "0 to 23."),
    integer("MINUTE_NUM", "0 to 59."),
    *(
        integer(f"INTERVAL_{minutes}", f"The key that begins its {minutes} minutes.")
        for minutes in (15, 30, 60)
    ),
)
STATUS = _declare_dimension(
    "STATUS",
    "One status of a task.",
    STATIC,
    text("STATUS_NAME", "Such as queued."),
    integer("IS_FINAL", "1 for completed, canceled and rejected.", 0),
    integer("IS_HELD", "1 for the held ones.", 0),
)
EVENT_TYPES = (
    *("NEW", "CLASSIFY", "PRIORITIZE", "DISTRIBUTE_QUEUE", "DISTRIBUTE_WORKBIN", "ASSIGN"),
    *("FINISH", "FINISH_RETURN", "HOLD", "RESUME", "UPDATE", "COMPLETE", "CANCEL", "REJECT"),
    *("ERROR", "RESTART", "STOP"),
)
TASK_EVENT_TYPE = _declare_dimension(
    "TASK_EVENT_TYPE", "One kind of event.", STATIC, text("TASK_EVENT_TYPE_NAME", "Such as ASSIGN.")
)
TIMEZONE = _declare_dimension(
    "TIMEZONE",
    "The zone of the date and time keys.",
    STATIC,
    text("TIMEZONE_NAME", "Its IANA name."),
)
STATIC_TABLES = (
    *(AGE, BUSINESS_VALUE, EVENT_DATE, EVENT_TIME),
    *(PRIORITY, STATUS, TASK_EVENT_TYPE, TIMEZONE),
)


class InferredDimension(NamedTuple):
    table: Table
    values: dict[str, str]
    """For each of its columns, the event's column that fills it."""


def _infer_dimension(name: str, **values: str) -> InferredDimension:
    event_columns = {column.name: column for column in EVENTS.columns}
    columns = (replace(event_columns[source], name=column) for column, source in values.items())
    description = f"One {name.lower().replace('_', ' ')} that a task has named."
    return InferredDimension(_declare_dimension(name, description, DYNAMIC, *columns), values)


AGENT = _infer_dimension("AGENT", AGENT_ID="AGENT")
CUSTOM_DIM = _infer_dimension("CUSTOM_DIM", **{name: name for name in CUSTOM_DIMS})
INFERRED_DIMENSIONS = {
    dimension.table.key[0]: dimension
    for dimension in (
        AGENT,
        CUSTOM_DIM,
        _infer_dimension("CATEGORY", CATEGORY_NAME="CATEGORY"),
        _infer_dimension("CUSTOMER", CUSTOMER_ID="CUSTOMER"),
        _infer_dimension("CUSTOMER_SEGMENT", CUSTOMER_SEGMENT_NAME="CUSTOMER_SEGMENT"),
        _infer_dimension("MEDIA_CHANNEL", MEDIA_CHANNEL_NAME="CHANNEL"),
        _infer_dimension("MEDIA_TYPE", MEDIA_TYPE_NAME="MEDIA_TYPE"),
        _infer_dimension(
            "INTERACTION_TYPE",
            INTERACTION_TYPE="INTERACTION_TYPE",
            INTERACTION_SUBTYPE="INTERACTION_SUBTYPE",
        ),
        _infer_dimension("PRODUCT", PRODUCT_TYPE="PRODUCT", PRODUCT_SUBTYPE="PRODUCT_SUBTYPE"),
        _infer_dimension("QUEUE", QUEUE_NAME="QUEUE", QUEUE_TYPE="QUEUE_TYPE"),
        _infer_dimension(
            "QUEUE_TARGET", QUEUE_TARGET_NAME="QUEUE_TARGET", QUEUE_TARGET_TYPE="QUEUE_TYPE"
        ),
        _infer_dimension("RESULT_CODE", RESULT_CODE_NAME="RESULT_CODE"),
        _infer_dimension("SKILL", SKILL_ID="REQUESTED_SKILL"),
        _infer_dimension(
            "SOURCE_PROCESS",
            SOURCE_PROCESS_TYPE="SOURCE_PROCESS",
            SOURCE_PROCESS_SUBTYPE="SOURCE_PROCESS_SUBTYPE",
        ),
        _infer_dimension("SOURCE_TENANT", SOURCE_TENANT_NAME="SOURCE_TENANT"),
    )
}

PARENTS = {
    "TENANT": (),
    "SOLUTION": ("TENANT",),
    "DEPARTMENT": ("TENANT", "SOLUTION"),
    "PROCESS": ("TENANT", "SOLUTION", "DEPARTMENT"),
    "CAPTURE_POINT": ("TENANT", "SOLUTION"),
}
"""Each kind of configured object with its ancestors, the parent last."""


def _declare_versioned(kind: str) -> Table:
    noun = kind.lower().replace("_", " ")
    return _declare_dimension(
        kind,
        f"One version of a {noun}.",
        DYNAMIC,
        text(f"{kind}_RUNTIME_ID", "The id by which tasks name it."),
        text(f"{kind}_NAME", "Its name; the runtime id while it is not configured."),
        bigint(f"{kind}_CONFIG_ID", "Its number in the configuration."),
        bigint(f"{kind}_CONFIG_EVENT_ID", "The ETL_AUDIT row that took in this version."),
        *(
            integer(f"{parent}_KEY", f"Its {parent.lower()}, as it then was.", -2)
            for parent in PARENTS[kind]
        ),
        declare_foreign_key(CUSTOM_DIM.table),
        integer("VERSION", "From 1; 0 while tasks name it and the configuration does not."),
        utc_timestamp("VALID_FROM", "The version's start, in UTC."),
        utc_timestamp("VALID_TO", "Its end, in UTC; null while it is current."),
        *(
            declare_foreign_key(table, f"VALID_{edge}_{part}_KEY", f"VALID_{edge}, locally.")
            for edge in ("FROM", "TO")
            for part, table in (("DATE", EVENT_DATE), ("TIME", EVENT_TIME))
        ),
    )


VERSIONED = {kind: _declare_versioned(kind) for kind in PARENTS}
ETL_CUSTOM_MAP = declare_iwd_table(
    "ETL_CUSTOM_MAP",
    "One custom attribute, and the column that it fills.",
    DYNAMIC,
    ("OBJECT_TYPE", "COLUMN_NAME"),
    text("OBJECT_TYPE", "TASK, TENANT, DEPARTMENT or PROCESS."),
    text("COLUMN_NAME", "Such as CUSTOM_ATTRIBUTE1 or CUSTOM_DIM_ATTRIBUTE1."),
    text("ATTRIBUTE_NAME", "The attribute."),
)
BY_KEY = {
    **{table.key[0]: table for table in (*STATIC_TABLES, *VERSIONED.values())},
    **{key: dimension.table for key, dimension in INFERRED_DIMENSIONS.items()},
}


def declare_keys(*names: str) -> tuple[Column, ...]:
    return tuple(declare_foreign_key(BY_KEY[f"{name}_KEY"]) for name in names)


HOUR_MINUTES, DAY_MINUTES, WEEK_MINUTES = 60, 1440, 10080
AGE_BANDS = (
    *(0, 15, 30, 45),
    *(hours * HOUR_MINUTES for hours in (1, 2, 3, 4, 8, 16)),
    *(days * DAY_MINUTES for days in (1, 2, 3, 4, 5, 6)),
    *(weeks * WEEK_MINUTES for weeks in (1, 2, 3, 4, 8, 13, 26, 52)),
)
"""In minutes. A band's key is its 1-based index in this tuple."""
