"""analytics.tasks."""

from zoneinfo import ZoneInfo

from infomart_assets.model.analytics.declaration import (
    ViewColumn,
    declare_local_time,
    declare_view,
    format_if,
    format_join,
)
from infomart_assets.model.iwd.dimensions import BY_KEY
from resources.table import View

_NAMES = (
    # The view's column, the prefix of the fact's key, the dimension, its column, the description.
    ("tenant", "", "TENANT", "TENANT_NAME", "The tenant."),
    ("department", "", "DEPARTMENT", "DEPARTMENT_NAME", "The department."),
    ("process", "", "PROCESS", "PROCESS_NAME", "The business process."),
    ("category", "", "CATEGORY", "CATEGORY_NAME", "The category."),
    ("channel", "", "MEDIA_CHANNEL", "MEDIA_CHANNEL_NAME", "The channel by which it arrived."),
    ("customer", "", "CUSTOMER", "CUSTOMER_ID", "The customer's id."),
    ("queue", "CURRENT_", "QUEUE", "QUEUE_NAME", "Its current queue."),
    ("agent", "LAST_ASSIGNED_", "AGENT", "AGENT_ID", "The agent who was last assigned to it."),
    ("result", "LAST_", "RESULT_CODE", "RESULT_CODE_NAME", "Its latest result code."),
    ("status", "CURRENT_", "STATUS", "STATUS_NAME", "Such as queued, assigned or completed."),
)


def build_tasks_view(zone: ZoneInfo) -> View:
    columns = (
        ViewColumn("task_id", "f.INTERACTION_ID", "Its id in its source."),
        declare_local_time("created_at", "f.CREATED_TS", zone, "Its creation"),
        declare_local_time("assigned_at", "f.ASSIGNED_TS", zone, "Its first assignment"),
        declare_local_time("due_at", "f.DUE_TS", zone, "When it is due"),
        declare_local_time("completed_at", "f.COMPLETED_TS", zone, "Its completion"),
        *(
            ViewColumn(name, f"d_{name}.{column}", description)
            for name, _, _, column, description in _NAMES
        ),
        ViewColumn(
            "priority",
            format_if("f.CURRENT_PRIORITY_KEY >= 0", "f.CURRENT_PRIORITY_KEY"),
            "Its priority; above 100, the least value of its band of 5.",
        ),
        ViewColumn(
            "is_open",
            "COALESCE(d_status.IS_FINAL, 0) = 0",
            "Whether it is not completed, canceled or rejected.",
        ),
        ViewColumn(
            "is_completed_late",
            "f.COMPLETED_TS > f.DUE_TS",
            "Whether it was completed after it was due. Null without either time.",
        ),
        ViewColumn(
            "wait_seconds",
            "f.ASSIGN_TIME_FROM_CREATED_SEC",
            "From its creation to its first assignment. Null if it has had none.",
        ),
        ViewColumn(
            "work_seconds",
            format_if("f.ASSIGNED_TS IS NOT NULL", "f.TOTAL_WORK_TIME_SEC"),
            "The time of its assignments that have ended. Null if it has had none.",
        ),
        ViewColumn(
            "completion_seconds",
            "f.COMPLETE_TIME_FROM_CREATED_SEC",
            "From its creation to its completion. Null unless it is completed.",
        ),
    )
    fact_keys = ("START_DATE_TIME_KEY", "CREATED_TS", "DUE_TS", "DATA_SOURCE_KEY", "TENANT_KEY")
    keys = {name: f"f.{name}" for name in (*fact_keys, "DEPARTMENT_KEY", "PROCESS_KEY")}
    keys["TENANT_CONFIG_ID"] = "d_tenant.TENANT_CONFIG_ID"
    joins = (
        format_join(BY_KEY[f"{kind}_KEY"].name, f"d_{name}", f"f.{prefix}{kind}_KEY", f"{kind}_KEY")
        for name, prefix, kind, _, _ in _NAMES
    )
    source = " ".join(["TASK_FACT f", *joins])
    return declare_view("tasks", "One task or ticket, in its current state.", columns, keys, source)
