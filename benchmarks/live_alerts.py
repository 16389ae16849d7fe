"""Live Data's latency while the service evaluates alert rules and delivers their messages."""

from collections import Counter
from functools import partial
from itertools import cycle
from pathlib import Path

from benchmarks import live
from infomart_assets.serving.alerts.rules import read_rules
from infomart_assets.serving.delivery.dispatch import deliver_pending
from infomart_assets.serving.delivery.history import OUTBOX, read_latest_events
from tests.support.dagster import wait_until
from tests.support.webhooks import run_webhook_server

_CONDITIONS = (
    {"metric": "waiting_now", "above": 0},
    {"metric": "longest_wait_now_s", "above": 5, "for": 2},
    {"metric": "available_now", "below": 1, "for": 5},
    {"metric": "service_level_today_pct", "below": 95},
)
_EACH_QUEUE_CONDITION = {"metric": "longest_wait_now_s", "queue": "*"}
_EACH_QUEUE_PERIOD = 20
"""One rule in this many evaluates every queue."""


def build_options(rule_count, webhook_url, queue_names):
    options = {"alerts.webhook-url": webhook_url}
    for index, condition, queue in zip(range(rule_count), cycle(_CONDITIONS), cycle(queue_names)):
        rule = condition | {"queue": queue}
        if index % _EACH_QUEUE_PERIOD == _EACH_QUEUE_PERIOD - 1:
            rule = _EACH_QUEUE_CONDITION
        options |= {f"alert-{index}.{name}": value for name, value in rule.items()}
    return options


def run_benchmark(directory: Path, rule_count=100, seconds=60, **size):
    """`size` has the agents, rate and clients of the part `live`."""
    with run_webhook_server() as webhook:
        build = partial(build_options, rule_count, webhook.url)
        mart = live.run_benchmark(directory, seconds=seconds, build_options=build, **size)
        wait_until(
            lambda: deliver_pending(mart) or not mart.control.get_state(OUTBOX), "the deliveries"
        )
    assert len(read_rules(mart)[0]) == rule_count
    events, last_kinds = read_latest_events(mart.control, 30_000)[::-1], {}
    assert events and {post["id"] for post in webhook.posts} == {
        event["message_id"] for event in events
    }
    for message in (event["message"] for event in events):
        assert message["kind"] != last_kinds.get(message["topic"], "cleared")
        last_kinds[message["topic"]] = message["kind"]
    counts = Counter(event["message"]["kind"] for event in events)
    print(
        f"  with {rule_count} rules: {counts['firing']:,} alerts and {counts['cleared']:,}"
        " recoveries, all delivered"
    )
