"""The sensor that evaluates the report rules, delivers messages and records them in Dagster."""

import json
import time
from pathlib import Path

import dagster as dg

from infomart_assets.mart import Mart, has_mart
from infomart_assets.serving.alerts.report_rules import evaluate_report_rules
from infomart_assets.serving.delivery import history
from infomart_assets.serving.delivery.dispatch import deliver_pending
from resources.errors import MartError

ASSET_KEY = dg.AssetKey("Alerts")
"""Has no definition, since it is no table. Its observations are the history of messages."""
_MAX_EVENTS_PER_TICK = 200


def build_definitions(home: Path) -> dg.Definitions:
    @dg.sensor(
        name="alerts",
        minimum_interval_seconds=30,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Evaluates the alert rules on report metrics, and retries failed deliveries."
        f" Each message is an observation of the asset {ASSET_KEY.to_user_string()}.",
    )
    def evaluate_tick(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        if not has_mart(home):
            return dg.SensorResult(skip_reason="There is no mart.")
        mart, errors = Mart(home), []
        try:
            evaluate_report_rules(mart, int(time.time()))
        except MartError as error:
            context.log.error(str(error))
            errors.append(str(error))
        deliver_pending(mart)
        observations, cursor = _observe_events(mart, context.cursor)
        descriptions = [observation.description or "" for observation in observations]
        return dg.SensorResult(
            skip_reason=" ".join([*errors, *descriptions]) or "There is no new message.",
            asset_events=list(observations),
            cursor=cursor,
        )

    return dg.Definitions(sensors=[evaluate_tick])


def _observe_events(mart: Mart, cursor: str | None) -> tuple[list[dg.AssetObservation], str]:
    """Observes each new message, and again when its deliveries change.

    The cursor has the next message number, and the last outcome of each undelivered message.
    """
    first_number, pending_outcomes = json.loads(cursor or "[1, {}]")
    end_number = min(
        mart.control.get_state(history.NEXT_NUMBER), first_number + _MAX_EVENTS_PER_TICK
    )
    numbers = [*map(int, pending_outcomes), *range(first_number, end_number)]
    with mart.control.begin(may_lock=False) as connection:
        events = history.read_events(connection, numbers)
    observations, new_outcomes = [], {}
    for event in events:
        deliveries, message = event["deliveries"].values(), event["message"]
        outcome = [[delivery["status"], delivery["error"]] for delivery in deliveries]
        if any(delivery["status"] == history.PENDING for delivery in deliveries):
            new_outcomes[event["number"]] = outcome
        if outcome != pending_outcomes.get(str(event["number"])):
            metadata = message["figures"] | {
                "kind": message["kind"],
                "link": dg.MetadataValue.url(message["link"]),
                "delivery": "; ".join(history.describe_deliveries(event)) or "no destination",
            }
            observations.append(
                dg.AssetObservation(ASSET_KEY, f"{message['title']}.", metadata=metadata)
            )
    return observations, json.dumps([end_number, new_outcomes])
