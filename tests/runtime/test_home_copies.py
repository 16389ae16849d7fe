"""A copy of a home never damages its original, while moves and scale-out homes keep working."""

import shutil
import socket
import sqlite3
from contextlib import closing
from itertools import count

import pytest

from infomart_assets.mart import Mart, get_home
from infomart_assets.model.core.gidb import G_CALL
from resources.errors import MartError
from tests.support.cli import invoke_cli
from tests.support.files import load_content
from tests.support.scripted import T0

pytestmark = [pytest.mark.slow, pytest.mark.delta_logs]

_call_numbers = count()


def load_call(home):
    call_id = f"{T0}.{next(_call_numbers)}"
    queue_log = (
        f"{T0}|{call_id}|support|NONE|ENTERQUEUE||4155550101|1\n"
        f"{T0 + 10}|{call_id}|support|NONE|ABANDON|1|1|10\n"
    )
    load_content(Mart(home), queue_log, "asterisk")


def count_calls(home):
    mart = Mart(home)
    assert not mart.lake.find_damaged_files()
    return mart.lake.take_snapshot().scan(G_CALL).collect().height


@pytest.fixture(params=[pytest.param("shared database", marks=pytest.mark.postgres), "shared lake"])
def home(request, tmp_path):
    """A home with one call, which holds either its lake or its database but not both."""
    if request.param == "shared database":
        Mart.create(tmp_path / "mart", "UTC", request.getfixturevalue("postgres").create_database())
    else:
        Mart.create(tmp_path / "mart", "UTC", lake=str(tmp_path / "lake"))
    load_call(tmp_path / "mart")
    return tmp_path / "mart"


def test_a_copy_is_refused_and_the_original_keeps_working(home):
    copy = shutil.copytree(home, home.with_name("copy"))
    with pytest.raises(MartError, match=f"is a copy of the mart in {home}.*infomart backup"):
        load_call(copy)
    load_call(home)
    assert count_calls(home) == 2


@pytest.mark.parametrize("across_file_systems", [False, True])
def test_a_moved_home_works_and_its_own_copy_is_refused(home, across_file_systems):
    new_home = home.with_name("moved")
    if across_file_systems:
        shutil.copytree(home, new_home)
        shutil.rmtree(home)
    else:
        home.rename(new_home)
    assert get_home(Mart(new_home).control.url) == new_home
    with pytest.raises(MartError, match="is a copy"):
        load_call(shutil.copytree(new_home, home))
    load_call(new_home)
    assert count_calls(new_home) == 2


@pytest.mark.parametrize("replaces_original", [False, True])
def test_an_outdated_copy_is_refused_after_the_original_is_deleted(home, replaces_original):
    copy = shutil.copytree(home, home.with_name("copy"))
    load_call(home)
    shutil.rmtree(home)
    if replaces_original:
        copy = shutil.copytree(copy, home)
    with pytest.raises(MartError, match=r"outdated or incomplete copy.*infomart relocate"):
        load_call(copy)


def test_a_copy_on_another_host_at_the_same_path_needs_relocation(home, monkeypatch):
    original = home.rename(home.with_name("original"))
    shutil.copytree(original, home)
    host = socket.gethostname()
    monkeypatch.setattr(socket, "gethostname", lambda: "other-host")
    with pytest.raises(MartError, match=f"is a copy of the mart in {home} on {host}"):
        load_call(home)
    invoke_cli(home, "relocate", "--yes")
    load_call(home)
    assert count_calls(home) == 2
    with pytest.raises(MartError, match="is a copy"):
        load_call(original)


def test_a_container_may_mount_the_home_at_another_path(home, monkeypatch):
    with monkeypatch.context() as container:
        container.setattr(socket, "gethostname", lambda: "container")
        mount_path = home.rename(home.with_name("mount"))
        load_call(mount_path)
    load_call(mount_path.rename(home))
    assert count_calls(home) == 3


def test_a_worker_may_copy_the_home_only_if_it_reaches_the_shared_lake(postgres, tmp_path):
    lake = tmp_path / "lake"
    home = Mart.create(tmp_path / "mart", "UTC", postgres.create_database(), str(lake)).home
    worker_home = shutil.copytree(home, tmp_path / "worker")
    load_call(home)
    load_call(worker_home)
    assert count_calls(home) == 2
    assert get_home(Mart(home).control.url) == home
    lake.rename(tmp_path / "unmounted")
    with pytest.raises(MartError, match=f"{lake} lacks"):
        load_call(worker_home)


def test_a_self_contained_home_may_be_copied(mart):
    load_call(mart.home)
    copy = shutil.copytree(mart.home, mart.home.with_name("copy"))
    load_call(copy)
    assert (count_calls(mart.home), count_calls(copy)) == (1, 2)


def test_a_copied_or_outdated_home_does_not_publish_over_its_original(mart, tmp_path):
    def publish_call(home):
        load_call(home)
        invoke_cli(home, "publish")

    def get_published_version():
        with closing(sqlite3.connect(tmp_path / "reports.db")) as connection:
            return connection.execute("SELECT version FROM infomart_copy").fetchone()

    mart.set_option("infomart", "publish-url", f"sqlite:///{tmp_path}/reports.db")
    publish_call(mart.home)
    copy = shutil.copytree(mart.home, tmp_path / "copy")
    version = get_published_version()
    assert "another copy of this home" in invoke_cli(copy, "run", fails=True)
    assert get_published_version() == version
    invoke_cli(mart.home.rename(tmp_path / "moved"), "run")
    shutil.rmtree(tmp_path / "moved")
    assert "another copy of this home" in invoke_cli(copy, "publish", fails=True)
    invoke_cli(copy, "publish", "--again")
    publish_call(copy)


def test_a_moved_format_1_home_is_migrated_and_a_copied_one_is_refused(
    format_1_release, postgres, tmp_path
):
    home = tmp_path / "mart"
    format_1_release.run_command(
        home, "init", "--time-zone=UTC", "--database", postgres.create_database()
    )
    copy = shutil.copytree(home, tmp_path / "copy")
    assert "is a copy" in invoke_cli(copy, "migrate", fails=True)
    new_home = home.rename(tmp_path / "moved")
    invoke_cli(new_home, "migrate")
    load_call(new_home)
    assert count_calls(new_home) == 1
    assert "is a copy" in invoke_cli(copy, "status", fails=True)
