"""An S3 server on loopback. While it runs, every S3 client of the tests is pointed at it."""

import os
import subprocess
import sys
import uuid
from contextlib import contextmanager

import pytest
import requests

from resources.storage import resolve_path
from tests.support.postgres import find_free_port, wait_for_port


class S3:
    def __init__(self, endpoint):
        self.endpoint = endpoint

    def create_bucket(self):
        """Creates an empty bucket and returns its path, whose str() is the s3:// URL."""
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        requests.put(f"{self.endpoint}/{name}", timeout=120).raise_for_status()
        return resolve_path(f"s3://{name}", None)


def _build_environment(endpoint):
    """Sets every variable, so that no client looks up credentials or a region elsewhere."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing-s3cret",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        # The client in Polars and deltalake ignores AWS_EC2_METADATA_DISABLED.
        "AWS_METADATA_ENDPOINT": endpoint,
        "no_proxy": "127.0.0.1",
    }


@contextmanager
def run_s3():
    """Runs the server. Call it once per process: the clients cache their first endpoint."""
    port = find_free_port()
    endpoint = f"http://127.0.0.1:{port}"
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in _build_environment(endpoint).items():
            patch.setenv(name, value)
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as server:
            try:
                wait_for_port(port, server)
                yield S3(endpoint)
            finally:
                server.kill()
