"""The three core facts, intraday and historical, and the state intervals that aggregates read."""

from typing import NamedTuple

from infomart_assets.model.core.date_time import DATE_TIME
from infomart_assets.model.core.facts import START_KEY
from infomart_assets.model.core.personal_data import with_custom_mask
from infomart_assets.model.iwd.dimensions import (
    BY_KEY,
    DYNAMIC,
    EVENT_DATE,
    EVENT_TIME,
    IWD_AUDIT,
    declare_foreign_key,
    declare_iwd_table,
    declare_keys,
)
from infomart_assets.model.iwd.fields import CUSTOM_ATTRIBUTES, EVENTS, TASK, TASK_COLUMNS
from resources.table import Column, Table, View, bigint, integer, text

GROUP = "iwd_facts"
HIERARCHY = ("TENANT", "SOLUTION", "DEPARTMENT", "PROCESS", "CUSTOM_DIM")
CLASSES = (
    *("CATEGORY", "MEDIA_CHANNEL", "PRODUCT", "CUSTOMER_SEGMENT"),
    *("SOURCE_PROCESS", "SOURCE_TENANT", "BUSINESS_VALUE"),
)
_DESCRIPTION = (
    *declare_keys(
        *HIERARCHY, *CLASSES, "CAPTURE_POINT", "CUSTOMER", "MEDIA_TYPE", "INTERACTION_TYPE"
    ),
    *(
        with_custom_mask(text(name, "The attribute that ETL_CUSTOM_MAP names."))
        for name in CUSTOM_ATTRIBUTES
    ),
)
DURATIONS = {
    "WORK": bigint("TOTAL_WORK_TIME_SEC", "The time of all assignments that have ended."),
    "ASSIGN": bigint("ASSIGN_TIME_FROM_CREATED_SEC", "From creation to the first assignment."),
    "COMPLETE": bigint("COMPLETE_TIME_FROM_CREATED_SEC", "From creation to completion."),
    "SOURCE": bigint("CRT_TIME_FR_SRC_CRTD_SEC", "From creation at the source to creation here."),
    "PRE_SOURCE": bigint("SRC_CRT_TIME_FR_FIRST_CRTD_SEC", "From first origin to the source."),
}
ANOMALIES = {
    "IS_AFTER_GAP": "an earlier event is missing",
    "IS_REPEAT": "it repeats the event before it under another number",
    "IS_SAME_INSTANT": "it has the second of the event before it",
    "IS_OUT_OF_ORDER": "its time and its number disagree on its place",
    "IS_UNKNOWN_STATE": "its state or event is unknown",
}


def _declare_timestamp(name: str, description: str) -> tuple[Column, ...]:
    return (
        bigint(f"{name}_TS", description),
        declare_foreign_key(EVENT_DATE, f"{name}_DATE_KEY", f"The day of {name}_TS."),
        declare_foreign_key(EVENT_TIME, f"{name}_TIME_KEY", f"The minute of {name}_TS."),
        integer(f"{name}_INTERVAL", f"The quarter-hour of {name}_TS, counted from 2000 in UTC."),
    )


def _declare_role_keys(role: str, *dimensions: str) -> tuple[Column, ...]:
    noun = role.lower().replace("_", " ")
    return tuple(
        declare_foreign_key(
            BY_KEY[f"{dimension}_KEY"],
            f"{role}_{dimension}_KEY",
            f"The {noun} {dimension.lower().replace('_', ' ')}.",
        )
        for dimension in dimensions
    )


class Fact(NamedTuple):
    intraday: Table
    historical: Table
    blended: View

    @property
    def tables(self) -> tuple[Table, Table]:
        return self.intraday, self.historical


def _declare_fact(
    name: str, grain: str, key: tuple[str, ...], start: str, *extra_columns: Column
) -> Fact:
    columns = (
        *TASK_COLUMNS,
        text("CAPTURE_ID", "The task's id in the system that submitted it."),
        bigint(START_KEY, f"The quarter-hour of {start}.", references=DATE_TIME.name),
        *extra_columns,
        *IWD_AUDIT,
    )
    dimensions = (table.name for table in BY_KEY.values() if table.group == DYNAMIC)
    intraday, historical = (
        declare_iwd_table(
            prefix + name, description, GROUP, key, *columns, time=START_KEY, upstream=upstream
        )
        for prefix, description, upstream in (
            ("I_", f"{grain} that is not yet historical.", (EVENTS.name, *dimensions)),
            ("H_", f"{grain} that is final and was created before today.", (f"I_{name}",)),
        )
    )
    union_sql = f"SELECT * FROM {intraday.name} UNION ALL SELECT * FROM {historical.name}"
    blended = View(name, f"{grain}, intraday or historical.", union_sql, f"iwd.{name}")
    return Fact(intraday, historical, blended)


TASK_FACT = _declare_fact(
    "TASK_FACT",
    "One task",
    TASK,
    "its creation",
    bigint("LAST_TASK_EVENT_ID", "Its latest event."),
    bigint("LAST_EVENT_TS", "When that happened."),
    *_DESCRIPTION,
    *declare_keys("TIMEZONE"),
    *_declare_role_keys("REQUESTED", "AGENT", "SKILL"),
    *_declare_role_keys("CURRENT", "STATUS", "PRIORITY", "QUEUE", "QUEUE_TARGET"),
    *_declare_role_keys("LAST_ASSIGNED", "AGENT"),
    *_declare_role_keys("LAST", "RESULT_CODE"),
    *_declare_timestamp("SOURCE_FIRST_CREATED", "Its first origin."),
    *_declare_timestamp("SOURCE_CREATED", "Its creation in the submitting system."),
    *_declare_timestamp("SOURCE_DUE", "When it is due in the submitting system."),
    *_declare_timestamp("CREATED", "Its creation."),
    *_declare_timestamp("ACTIVATION", "When it may be distributed."),
    *_declare_timestamp("ASSIGNED", "Its first assignment."),
    *_declare_timestamp("DUE", "When it is due."),
    *_declare_timestamp("COMPLETED", "Its latest completion, while it is completed."),
    *_declare_timestamp("STOPPED", "When it left Interaction Server."),
    *DURATIONS.values(),
    bigint("ACTIVATE_TIME_FROM_CREATED_SEC", "From creation to activation."),
    bigint("TOTAL_HELD_TIME_SEC", "The time of all holds that have ended."),
)
TASK_EVENT_FACT = _declare_fact(
    "TASK_EVENT_FACT",
    "One event of a task",
    ("ID",),
    "the event",
    bigint("ID", "The event."),
    bigint("TASK_EVENT_ID", "The same."),
    bigint("SOURCE_EVENT_ID", "Its number in the Event Log."),
    integer("EVENT_NUMBER", "Its place among the task's events, from 1."),
    text("SOURCE_STATE", "The state or event, in the source's own word."),
    *declare_keys(
        *HIERARCHY, "TASK_EVENT_TYPE", "STATUS", "BUSINESS_VALUE", "PRIORITY", "RESULT_CODE"
    ),
    *_declare_role_keys("ASSIGNED", "AGENT"),
    *_declare_role_keys("ENTERED", "QUEUE", "QUEUE_TARGET"),
    *_declare_role_keys("EXITED", "QUEUE", "QUEUE_TARGET"),
    *_declare_timestamp("EVENT", "When it happened."),
    *_declare_timestamp("ACTIVATION", "When the task may be distributed."),
    *_declare_timestamp("DUE", "When the task is due."),
    bigint("WORK_TIME_SEC", "The length of the assignment that it ends."),
    bigint("HELD_TIME_SEC", "The length of the hold that it ends."),
    *(integer(name, f"1 if {description}.") for name, description in ANOMALIES.items()),
)
TASK_WORK_FACT = _declare_fact(
    "TASK_WORK_FACT",
    "One assignment of a task",
    ("ID",),
    "its start",
    bigint("ID", "The assignment."),
    bigint("ASSIGN_TASK_EVENT_ID", "The event that began it."),
    bigint("FINISH_TASK_EVENT_ID", "The event that ended it."),
    *_DESCRIPTION,
    *declare_keys("QUEUE", "RESULT_CODE", "PRIORITY"),
    *_declare_role_keys("ASSIGNED", "AGENT"),
    *_declare_timestamp("ASSIGN", "Its start."),
    *_declare_timestamp("FINISH", "Its end; null while the agent has the task."),
    bigint("WORK_TIME_SEC", "Its length."),
    integer("IS_ABANDON", "1 if the agent let the task go without completing it."),
)
FACTS = (TASK_FACT, TASK_EVENT_FACT, TASK_WORK_FACT)

STATE_INTERVAL_END = (
    bigint("END_TS", "The task's next event; null for a pending task that has none."),
    integer("IS_EXIT", "1 if the task then leaves its queue."),
    bigint("WORK_TIME_SEC", "The length of the assignment that then ends."),
    *declare_keys("RESULT_CODE"),
)
STATE_INTERVALS = Table(
    "STG_TASK_SPELL",
    "One task from one event to the next. It outlives the details, so aggregates can be rebuilt.",
    GROUP,
    ("ID",),
    (
        *TASK_COLUMNS,
        bigint("ID", "The event that begins it; negated for the spell before the first event."),
        bigint("START_TS", "That event's time, or the task's creation."),
        *STATE_INTERVAL_END,
        bigint("CREATED_TS", "The task's creation."),
        bigint("DUE_TS", "When the task is due."),
        text("FLOW", "What begins it, if that is: new, reopened, or a final status."),
        integer("IS_PENDING", "1 unless the task is final."),
        integer("IS_ENTRY", "1 if it begins with the task entering its queue."),
        integer("IS_REFINISHED", "1 if it begins with one final status giving way to another."),
        *declare_keys(
            *HIERARCHY, *CLASSES, "CAPTURE_POINT", "QUEUE", "QUEUE_TARGET", "PRIORITY", "AGENT"
        ),
        *DURATIONS.values(),
    ),
    time="START_TS",
    end="END_TS",
    upstream=TASK_FACT.intraday.upstream,
)
GTL_STAT = declare_iwd_table(
    "GTL_STAT",
    "One current figure of a statistics plug-in.",
    "iwd_statistics",
    ("ID",),
    integer("ID", "The row."),
    text("TENANTID", "The tenant's runtime id."),
    text("SOLUTIONID", "The solution's runtime id."),
    text("STATSERVICEID", "The plug-in."),
    text("DIMENSIONTYPE", "SLT for a solution, DPT for a department, PRC for a process."),
    text("DIMENSIONID", "That object's runtime id."),
    text("MEASUREID", "What is measured, such as ACTIVE."),
    bigint("MEASUREVALUE", "The figure."),
    upstream=(TASK_FACT.intraday.name, STATE_INTERVALS.name),
)
