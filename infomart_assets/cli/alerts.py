"""Commands that show the alert rules and their history, and test the channels."""

from pathlib import Path

import click

from infomart_assets.cli.shared import connect_mart, print_lines
from resources.errors import MartError


@click.group()
def alerts() -> None:
    """Show the alert rules and their history, and test the delivery."""


@alerts.command("list")
@click.pass_obj
def list_rules(home: Path) -> None:
    """Check every rule, and show which are firing."""
    from infomart_assets.serving.alerts.rules import read_rules
    from infomart_assets.serving.alerts.states import list_firing_scopes, read_rule_states

    mart = connect_mart(home)
    rules, errors = read_rules(mart)
    for rule, state in read_rule_states(mart, rules).items():
        scopes = ", ".join(list_firing_scopes(state))
        status = f"firing for {scopes}" if scopes else "not firing"
        print_lines(f"{rule.name}: {status}. {rule.describe_condition()}.")
    if errors:
        raise MartError(" ".join(errors.values()))
    if not rules:
        click.echo("There are no rules. Declare one as [alert-NAME] in infomart.toml.")


@alerts.command("history")
@click.option("--limit", default=20, type=click.IntRange(1, 10_000), help="The number of messages.")
@click.pass_obj
def show_history(home: Path, limit: int) -> None:
    """Show the latest messages, and the outcome of each delivery."""
    from datetime import datetime

    from infomart_assets.serving.delivery.history import describe_deliveries, read_latest_events

    mart = connect_mart(home)
    for event in reversed(read_latest_events(mart.control, limit)):
        created_at = datetime.fromtimestamp(event["created_ts"], mart.zone)
        print_lines(
            f"{created_at:%Y-%m-%d %H:%M:%S}  {event['message']['title']}",
            *(f"  {line}" for line in describe_deliveries(event)),
        )


@alerts.command("test")
@click.argument("channel_names", metavar="[CHANNEL]...", nargs=-1)
@click.pass_obj
def send_sample(home: Path, channel_names: tuple[str, ...]) -> None:
    """Check every rule, and send a sample to each channel or to those named."""
    import uuid
    from concurrent.futures import ThreadPoolExecutor
    from functools import partial

    from infomart_assets.model.reports.channels import list_channel_sections
    from infomart_assets.serving.alerts.rules import read_rules
    from infomart_assets.serving.delivery.destinations import list_destinations
    from infomart_assets.serving.delivery.dispatch import attempt_delivery
    from infomart_assets.serving.delivery.message import Message, build_page_url

    mart = connect_mart(home)
    rules, rule_errors = read_rules(mart)
    if rule_errors:
        raise MartError(" ".join(rule_errors.values()))
    channel_names = channel_names or tuple(list_channel_sections(mart.options))
    if not (destinations := list_destinations(mart.options, channel_names)):
        raise MartError("There is no destination. Set alerts.email or alerts.webhook-url.")
    message = Message(
        kind="test",
        topic="test",
        title="Test message from infomart: this channel works",
        figures={"Rules": str(len(rules)), "Time zone": mart.zone.key},
        link=build_page_url(mart.options, "/alerts"),
    )
    send = partial(attempt_delivery, mart, message=message, message_id=uuid.uuid4().hex)
    with ThreadPoolExecutor(len(destinations)) as executor:
        error_texts = [error_text for error_text, _ in executor.map(send, destinations)]
    for destination, error_text in zip(destinations, error_texts, strict=True):
        print_lines(f"{destination}: {error_text or 'delivered'}")
    if failure_count := sum(map(bool, error_texts)):
        raise MartError(f"{failure_count} of {len(destinations)} deliveries failed.")
