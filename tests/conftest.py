import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from infomart_assets.runtime.job_run import JobRun
from tests.support import postgres as server
from tests.support.dependencies import require_dependency
from tests.support.marts import create_mart
from tests.support.releases import FORMAT_1_COMMIT, export_release
from tests.support.s3 import run_s3
from tests.support.source_databases import create_source_database, mariadb  # noqa: F401

SAMPLES = Path(__file__).parents[2] / "shared" / "samples"
RAM_DISK, RAM_DISK_MIN_BYTES = Path("/dev/shm"), 4 * 2**30

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

MARKED_FIXTURES = {"postgres", "browser", "samples"}
"""A test that uses one of these fixtures gets the marker of the same name."""
SLOWEST_MODULES = ("dagster", "scale_out", "slicing", "project", "chaos", "upgrade")


def pytest_configure():
    """Puts temporary files in memory: a mart's commits would spend most of their time in fsync."""
    if RAM_DISK.is_dir() and shutil.disk_usage(RAM_DISK).free > RAM_DISK_MIN_BYTES:
        tempfile.tempdir = os.environ.setdefault("TMPDIR", str(RAM_DISK))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for name in MARKED_FIXTURES.intersection(item.fixturenames):
            item.add_marker(name)
    # The slowest modules go first, so that the workers finish at about the same time.
    ranks = {f"test_{name}": rank for rank, name in enumerate(SLOWEST_MODULES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(scope="module", autouse=True)
def skip_delta_logs(request):
    """Jobs in this process write Delta logs only in modules with the `delta_logs` marker.

    The logs take a fifth of a cycle's time, and serve only external readers.
    """
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("delta_logs"):
            patch.setattr(JobRun, "sync_delta_logs", lambda _: None)
        yield


@pytest.fixture(scope="session")
def samples():
    directory = Path(os.environ.get("INFOMART_SAMPLES", SAMPLES))
    require_dependency(directory.is_dir(), f"The samples directory, {directory},")
    return directory


@pytest.fixture(scope="session")
def postgres():
    require_dependency(server.find_bin_directory(), "PostgreSQL's server")
    # Autovacuum takes locks and retains dead rows at random times, and tests inspect both.
    # The marts of finished tests keep their connections until the garbage collector runs.
    with server.run_postgres(autovacuum="off", max_connections=400) as instance:
        yield instance


@pytest.fixture(scope="session")
def s3():
    with run_s3() as instance:
        yield instance


@pytest.fixture(scope="session")
def format_1_release(tmp_path_factory):
    release = export_release(FORMAT_1_COMMIT, tmp_path_factory.mktemp("release"))
    return require_dependency(release, f"Commit {FORMAT_1_COMMIT} in the git history")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = require_dependency(
        shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium"
    )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def mart(tmp_path):
    return create_mart(tmp_path / "mart")


@pytest.fixture
def sample_idb(samples, tmp_path):
    """Returns a function that loads a sample's SQL into a new SQLite file and returns its path."""

    def load_sample(name):
        path = tmp_path / f"{name}.db"
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript((samples / "idb" / f"{name}.sql").read_text())
        return path

    return load_sample
