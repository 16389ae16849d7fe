"""Grants, their tokens, single sign-on and the access log."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest

from infomart_assets.model.core.dimensions import GROUP, TENANT
from infomart_assets.serving.access.audit_log import AUDIT_LOG_FILE
from infomart_assets.serving.access.grants import GRANTS_FILE, add_grant, read_grants
from infomart_assets.serving.access.scope import Scope
from infomart_assets.serving.web.access import TOKEN_VARIABLE, load_token
from resources.errors import MartError
from resources.transaction import Transaction
from tests.support import scoped_site as site
from tests.support.cli import invoke_cli


def get_status(client, token=None, **headers):
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    return client.get("/reports", headers=headers).status_code


def test_a_grant_closes_the_pages_and_a_revocation_holds_at_once(mart, monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    client = site.create_client(mart.home, shared_token=None)
    assert get_status(client) == 200
    token = site.add_grant(mart.home, "ann")
    assert (get_status(client), get_status(client, token)) == (401, 200)
    assert load_token(mart.home, "0.0.0.0") is None
    assert "already has a grant" in invoke_cli(mart.home, "access", "add", "ANN", fails=True)

    assert client.get(f"/reports?token={token}").url == "http://localhost/reports"
    stored_text, stored_hash = (
        (mart.home / GRANTS_FILE).read_text(),
        read_grants(mart.home)[0].token_hash,
    )
    assert token not in stored_text and client.cookies["infomart"] not in stored_text
    other_client = site.create_client(mart.home, shared_token=None)
    assert get_status(other_client, stored_hash, cookie=f"infomart={stored_hash}") == 401

    assert get_status(client) == 200
    invoke_cli(mart.home, "access", "revoke", "Ann")
    assert (get_status(client), get_status(client, token)) == (401, 401)
    assert get_status(site.create_client(mart.home, shared_token=None)) == 401
    assert invoke_cli(mart.home, "access", "list").splitlines()[1].split()[:2] == ["ann", "revoked"]
    new_token = site.add_grant(mart.home, "ann")
    assert (get_status(client, token), get_status(client, new_token)) == (401, 200)

    (mart.home / GRANTS_FILE).write_text("[[grant]]\nname = 'ann'")
    assert get_status(client, new_token) == 503
    (mart.home / GRANTS_FILE).unlink()
    assert get_status(client) == 401


def test_a_token_expires_and_the_shared_token_has_full_access(mart):
    _, token = add_grant(mart, "old", Scope(), datetime(2020, 1, 1, tzinfo=UTC))
    client = site.create_client(mart.home)
    assert (get_status(client, token), get_status(client, site.SHARED_TOKEN)) == (401, 200)
    mart.set_option("date-time", "date-time-tz", "Europe/Paris")
    assert get_status(client, site.add_grant(mart.home, "new", "--expires", "2099-06-30")) == 200
    assert read_grants(mart.home)[-1].expires == datetime(2099, 6, 30, 22, tzinfo=UTC)
    for text, message in (("2020-01-01", "not in the future"), ("soon", "takes a last day")):
        assert message in invoke_cli(mart.home, "access", "add", "x", "--expires", text, fails=True)


def test_an_unknown_or_ambiguous_name_is_refused(mart):
    transaction = Transaction(mart.lake, JOB_NAME="test")
    tenants = {"TENANT_KEY": [101, 102]}
    transaction.upsert(TENANT, pl.DataFrame(tenants | {"TENANT_NAME": ["North", "South"]}))
    transaction.upsert(
        GROUP, pl.DataFrame(tenants | {"GROUP_KEY": [1, 2], "GROUP_NAME": ["Sales", "Sales"]})
    )
    transaction.commit()
    for scope, message in (
        (Scope(groups=("Salse",)), "no group 'Salse'. Did you mean Sales?"),
        (Scope(groups=("",)), "no group ''"),
        (Scope(tenants=("",)), "no tenant ''"),
        (Scope(queues=("Sales",)), "no queue 'Sales'"),
        (Scope(groups=("Sales",)), "North, South each have a group 'Sales'"),
    ):
        with pytest.raises(MartError, match=message):
            add_grant(mart, "ann", scope)
    assert read_grants(mart.home) == ()
    site.add_grant(mart.home, "ann", "--tenant", "south", "--group", "sales")
    assert read_grants(mart.home)[0].scope == Scope(("South",), ("Sales",))


def test_an_identity_is_accepted_only_from_a_trusted_proxy(mart):
    mart.set_option("access", "identity-header", "X-Forwarded-User")
    mart.set_option("access", "trusted-proxies", "192.0.2.0/28")
    proxy, stranger, local = (
        site.create_client(mart.home, shared_token=None, client=(address, 50_000))
        for address in ("192.0.2.5", "192.0.2.99", "127.0.0.1")
    )
    assert get_status(proxy, **{"x-forwarded-user": "nobody"}) == 403
    invoke_cli(mart.home, "access", "add", "zoë@example.test", "--no-token")
    identity = {"x-forwarded-user": "Zoë@example.test".encode()}
    assert (get_status(proxy, **identity), get_status(proxy)) == (200, 401)
    assert get_status(stranger, **identity) == 401
    assert get_status(local, **identity, **{"x-forwarded-for": "192.0.2.5"}) == 401
    repeated = [*identity.items(), ("x-forwarded-user", b"bob")]
    assert proxy.get("/reports", headers=repeated).status_code == 401
    invoke_cli(mart.home, "access", "revoke", "zoë@example.test")
    assert get_status(proxy, **identity) == 403
    with pytest.raises(MartError, match="any client"):
        mart.set_option("access", "trusted-proxies", "0.0.0.0/0")


def test_traces_and_downloads_are_logged_without_callers(mart):
    client = site.create_client(mart.home, site.add_grant(mart.home, "ann"))
    for url in ("/reports", "/reports/queue-summary.csv?level=day", "/trace?id=4155550123"):
        client.get(url).raise_for_status()
    records = map(json.loads, (mart.home / AUDIT_LOG_FILE).read_text().splitlines())
    assert [(record["user"], record["action"], record["url"]) for record in records] == [
        ("ann", "download", "/reports/queue-summary.csv?level=day"),
        ("ann", "trace", "/trace?id=hidden"),
    ]
