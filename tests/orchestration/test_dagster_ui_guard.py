"""Dagster's port under `infomart up` serves only same-origin requests to a loopback host."""

import socket

import pytest
import requests
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.dagster import run_infomart_up

pytestmark = pytest.mark.slow


def post_query(dagster, **headers):
    query = {"query": "{ version }"}
    return requests.post(f"{dagster.url}/graphql", json=query, headers=headers, timeout=120)


def get_websocket_status(port, host, origin):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        try:
            address = f"ws://{host}:{port}/graphql"
            with connect(address, sock=connection, origin=origin, subprotocols=["graphql-ws"]):
                return 101
        except InvalidStatus as error:
            return error.response.status_code


@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_foreign_host_or_origin_is_refused(mart, is_guarded):
    mart.set_option("infomart", "ui-is-guarded", str(is_guarded).lower())
    with run_infomart_up(mart.home, *(["--localhost-only"] if is_guarded else [])) as dagster:
        port = int(dagster.url.rpartition(":")[2])
        assert post_query(dagster, Origin=dagster.url).status_code == 200
        assert post_query(dagster, Host=f"localhost:{port}").status_code == 200
        assert get_websocket_status(port, "127.0.0.1", dagster.url) == 101
        for host in ("other.invalid", f"localhost.other.invalid:{port}"):
            assert post_query(dagster, Host=host).status_code == 403
            assert requests.get(dagster.url, headers={"Host": host}, timeout=120).status_code == 403
        assert get_websocket_status(port, "other.invalid", None) == 403
        for origin in ("http://other.invalid", "http://127.0.0.1:1", "null"):
            assert post_query(dagster, Origin=origin).status_code == 403
            assert get_websocket_status(port, "127.0.0.1", origin) == 403
