"""A real PgBouncer on loopback, in front of the tests' PostgreSQL server."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.mariadb import find_program
from tests.support.postgres import PASSWORD, find_free_port, wait_for_port

_CONFIGURATION = """
[databases]
* = host=127.0.0.1 port={server_port}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {directory}/users.txt
pool_mode = transaction
; Consecutive transactions get different server connections, and no session state survives one.
server_round_robin = 1
server_reset_query_always = 1
"""


@contextmanager
def run_pgbouncer(server_port):
    """Yields its port."""
    with tempfile.TemporaryDirectory(prefix="infomart-pgbouncer-") as directory:
        port, path = find_free_port(), Path(directory, "pgbouncer.ini")
        path.write_text(
            _CONFIGURATION.format(server_port=server_port, port=port, directory=directory)
        )
        Path(directory, "users.txt").write_text(f'"tester" "{PASSWORD}"\n')
        Path(directory).chmod(0o755)
        # It refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        with subprocess.Popen([find_program("pgbouncer"), "--quiet", path], user=user) as process:
            try:
                wait_for_port(port, process)
                yield port
            finally:
                process.kill()
