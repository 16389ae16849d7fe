"""The sensor that shows in Dagster what was committed outside it, such as by `infomart run`."""

import json
import os
from collections.abc import Callable
from urllib.request import ProxyHandler, Request, build_opener

import dagster as dg

UI_URL_VARIABLE = "INFOMART_UI_URL"
_RELOAD_TIMEOUT_SECONDS = 50


def build_commit_sensor(
    find_reload_reason: Callable[[], str | None],
    report_partitions: Callable[[dg.DagsterInstance, str | None], tuple[int, str]],
) -> dg.SensorDefinition:
    """`report_partitions` takes a cursor, and returns its event count and the next cursor."""

    @dg.sensor(
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Shows on the assets what `infomart run` and other commands changed outside"
        " Dagster, marks up-to-date days without rows as materialized, and adds partitions for"
        " data outside the current ones. It starts no run.",
    )
    def mart_commits(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        if reason := find_reload_reason():
            return dg.SensorResult(skip_reason=reload_definitions(context, reason))
        event_count, cursor = report_partitions(context.instance, context.cursor)
        return dg.SensorResult(skip_reason=f"Partitions reported: {event_count:,}.", cursor=cursor)

    return mart_commits


def reload_definitions(context: dg.SensorEvaluationContext, reason: str) -> str:
    """Returns the tick's message, in which `reason` is a clause that follows "since"."""
    if not (address := os.environ.get(UI_URL_VARIABLE)):
        return f"Reload the definitions, since {reason}."
    # Every code location, since users' assets share the mart's partitions.
    mutation = {"query": "mutation { reloadWorkspace { __typename } }"}
    request = Request(
        f"{address.rstrip('/')}/graphql",
        json.dumps(mutation).encode(),
        {"Content-Type": "application/json"},
    )
    build_opener(ProxyHandler({})).open(request, timeout=_RELOAD_TIMEOUT_SECONDS).close()
    return f"Reloaded the definitions, since {reason}."
