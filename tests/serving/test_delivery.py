"""Delivery by e-mail and webhook: formats, secrets, retries and timeouts."""

import json
import time
from types import SimpleNamespace

import pytest
from aiosmtpd.smtp import AuthResult

from infomart_assets.mart import OPTIONS_FILE
from infomart_assets.serving.delivery import dispatch
from infomart_assets.serving.delivery.destinations import get_smtp_server, list_destinations
from infomart_assets.serving.delivery.history import OUTBOX, enqueue_message
from infomart_assets.serving.delivery.message import Message
from tests.support.cli import invoke_cli
from tests.support.marts import create_mart
from tests.support.smtp import get_smtp_options, run_smtp_server
from tests.support.webhooks import run_webhook_server

pytestmark = pytest.mark.slow

MARKUP = "<!channel> *a* [b](c) {{DATE(x)}} =?utf-8?q?=0D=0AX-Added:_1?=\r\nBcc: b@example.com é"


@pytest.fixture
def webhook():
    with run_webhook_server() as server:
        yield server


def enqueue_title(mart, title, channel_names=("default",), topic="topic"):
    message = Message("test", topic, title, {"Queue": title}, "http://localhost/a?b=1&c=2")
    with mart.control.begin() as connection:
        destinations = list_destinations(mart.options, channel_names)
        enqueue_message(connection, message, destinations)


def deliver_after(mart, monkeypatch, seconds):
    monkeypatch.setattr(dispatch, "time", SimpleNamespace(time=lambda: time.time() + seconds))
    dispatch.deliver_pending(mart)


def test_a_name_adds_no_header_or_markup(tmp_path, webhook):
    with run_smtp_server() as smtp:
        options = get_smtp_options(smtp) | {"alerts.email": "ann@example.com"}
        for name in ("slack", "teams"):
            options[f"channel-{name}.webhook-url"] = webhook.url
            options[f"channel-{name}.webhook-format"] = name
        mart = create_mart(tmp_path, options=options)
        enqueue_title(mart, MARKUP, ["default", "slack", "teams"])
        dispatch.deliver_pending(mart)
    (mail,), (teams, slack) = smtp.mails, sorted(webhook.posts, key=lambda post: "blocks" in post)
    assert mail.recipients == ["ann@example.com"] and not mail["Bcc"] and not mail["X-Added"]
    assert mail["Subject"].endswith("Bcc: b@example.com é")

    *texts, link = (block["text"] for block in slack["blocks"])
    assert [text["type"] for text in texts] == ["plain_text"] * 2 and slack["mrkdwn"] is False
    assert slack["text"].startswith("&lt;!channel&gt;") and "<!" not in json.dumps(slack)
    assert link["text"] == "<http://localhost/a?b=1&amp;c=2|Open in infomart>"

    (attachment,) = teams["attachments"]
    assert teams["type"] == "message"
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    runs = [run for block in attachment["content"]["body"] for run in block["inlines"]]
    assert [run["type"] for run in runs] == ["TextRun"] * 2
    assert runs[1]["text"].startswith("Queue: <!channel> *a* [b](c) { {DATE")
    error = invoke_cli(tmp_path, "option", "set", "alerts.email", "a@b\nBcc: c@d", fails=True)
    assert "expected an e-mail address" in error


@pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")
def test_the_sample_reports_each_outcome_and_no_secret(tmp_path, webhook):
    def check_login(server, session, envelope, mechanism, login):
        return AuthResult(success=tuple(login) == (b"mart", b"s3cret"), handled=False)

    smtp_options = {"authenticator": check_login, "auth_required": True, "auth_require_tls": False}
    with run_smtp_server(**smtp_options) as smtp:
        mart = create_mart(
            tmp_path,
            options=get_smtp_options(smtp)
            | {"alerts.smtp-user": "mart", "alerts.smtp-password": "s3cret"}
            | {"alerts.email": "ann@example.com", "channel-ops.webhook-url": webhook.url},
        )
        outputs = [invoke_cli(tmp_path, "alerts", "test")]
        assert outputs[0] == "default/email: delivered\nops/webhook: delivered\n"
        assert (len(smtp.mails), len(webhook.posts)) == (1, 1)
        webhook.code = 302
        for name, value, expected in (
            ("email", "ann@example.com, unknown@example.com", "rejected unknown@example.com"),
            ("smtp-password", "wrong-s3cret", "rejected the login of mart with code 535"),
            ("smtp-security", "starttls", "STARTTLS extension not supported"),
        ):
            mart.set_option("alerts", name, value)
            outputs.append(invoke_cli(tmp_path, "alerts", "test", fails=True))
            assert expected in outputs[-1] and "HTTP 302" in outputs[-1]
    outputs += [invoke_cli(tmp_path, "option", "list"), (tmp_path / OPTIONS_FILE).read_text()]
    assert "s3cret" not in "".join(outputs)
    mart.set_option("alerts", "smtp-security", "auto")
    mart.set_option("alerts", "smtp-host", "mail.example.com")
    assert get_smtp_server(mart).security == "starttls"


def test_failed_deliveries_are_retried_in_order_for_a_day(tmp_path, webhook, monkeypatch):
    mart = create_mart(tmp_path, options={"alerts.webhook-url": webhook.url})
    webhook.code = 500
    for title in ("first", "second"):
        enqueue_title(mart, title)
    for seconds in (0, 0, 0):
        deliver_after(mart, monkeypatch, seconds)
    assert [post["text"] for post in webhook.posts] == ["first", "first"]
    assert "pending, attempt 2. The webhook responded with HTTP 500" in invoke_cli(
        tmp_path, "alerts", "history"
    )
    webhook.code = 200
    deliver_after(mart, monkeypatch, 16)
    assert [post["text"] for post in webhook.posts[2:]] == ["first", "second"]
    assert webhook.posts[0]["id"] == webhook.posts[2]["id"] != webhook.posts[3]["id"]
    webhook.code = 400
    enqueue_title(mart, "third")
    deliver_after(mart, monkeypatch, 86_400)
    assert "default/webhook: failed" in invoke_cli(tmp_path, "alerts", "history", "--limit", 1)
    assert mart.control.get_state(OUTBOX) == {}


def test_a_receiver_that_hangs_costs_one_timeout(tmp_path, webhook):
    with run_webhook_server() as hanging:
        hanging.can_respond.clear()
        options = {"alerts.webhook-url": hanging.url, "channel-ops.webhook-url": webhook.url}
        mart = create_mart(tmp_path, options=options | {"alerts.timeout": 2})
        for title in "abc":
            enqueue_title(mart, title, ["default", "ops"], topic=title)
        for _ in range(2):
            dispatch.deliver_pending(mart)
    history = invoke_cli(tmp_path, "alerts", "history")
    assert history.count("attempt") == history.count("attempt 1. No response within 2 s") == 1
    assert [post["text"] for post in webhook.posts] == ["a", "b", "c"]
