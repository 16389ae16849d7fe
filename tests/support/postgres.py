"""A real PostgreSQL server on loopback, for tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg2

PASSWORD = "s3cret-p4ss"


def find_bin_directory():
    """Returns the directory of PostgreSQL's executables, or None."""
    paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    return Path(paths[-1]).parent if paths[-1] else None


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for_port(port, process):
    deadline = time.monotonic() + 300
    while True:
        assert process.poll() is None and time.monotonic() < deadline, f"{process.args} is not up"
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.1)


class Postgres:
    def __init__(self, port, crash_and_restart):
        self.port, self.crash_and_restart = port, crash_and_restart

    def url(self, database):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        """Creates an empty database and returns its URL."""
        name = f"db_{uuid.uuid4().hex[:12]}"
        execute_sql(self.url("postgres"), f"CREATE DATABASE {name}")
        return self.url(name)


def execute_sql(url, sql):
    """Runs SQL and returns its rows, if it has any."""
    connection = psycopg2.connect(url)
    connection.autocommit = True
    try:
        cursor = connection.cursor()
        cursor.execute(sql)
        return cursor.fetchall() if cursor.description else None
    finally:
        connection.close()


@contextmanager
def run_postgres(**settings):
    # The server refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="infomart-postgres-") as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [find_bin_directory() / program, "-D", f"{directory}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=directory, stdout=subprocess.DEVNULL)

        Path(directory, "password").write_text(PASSWORD)
        login = ("-U", "tester", "--pwfile=password", "--auth=scram-sha-256")
        run_program("initdb", *login, "--no-sync", "--encoding=UTF8", "--locale=C")
        port = find_free_port()
        settings = {"port": port, "listen_addresses": "127.0.0.1", "fsync": "off", **settings}
        options = " ".join(f"-c {name}={value}" for name, value in settings.items())
        start = ("-w", "-l", f"{directory}/log", "-o", f"{options} -k {directory}")
        run_program("pg_ctl", "start", *start)
        try:
            yield Postgres(
                port, lambda: run_program("pg_ctl", "restart", "-m", "immediate", *start)
            )
        finally:
            run_program("pg_ctl", "stop", "-m", "immediate")
