"""One `infomart run` subprocess, and the faults that can be injected into it."""

import math
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.chaos.sites import MEMBERS
from tests.support.postgres import PASSWORD

CONCURRENT_WRITER, DISCONNECT, DISK_FULL = "rival writers", "sources cut off", "full disks"
RESTART, KILL = "PostgreSQL crashes", "kills"
KINDS = (CONCURRENT_WRITER, DISCONNECT, DISK_FULL, RESTART, KILL)
"""In injection order: the last two terminate the cycle."""
_CONCURRENT_COMMANDS = (
    *[("run",)] * 3,
    ("maintain",),
    ("publish", "--again"),
    ("agg", "-insertPendingAgg", "ALLSETS:2025-12-31:2026-01-01"),
)
_ROOT = Path(__file__).parents[2]
_TIMEOUT_SECONDS = 600


class Fault(NamedTuple):
    kind: str
    choice: int
    """Selects the concurrent command, the source, the file size limit, or the writer."""


class Cycle:
    """A context manager that kills its subprocesses on exit."""

    def __init__(self, home, server, sites):
        self._home, self._server, self._sites = home, server, sites
        self._writers, self._disconnected, self.injected = [], set(), []
        self.cpu_seconds = 0.0

    def __enter__(self):
        self._start_writer("run")
        return self

    def __exit__(self, *_):
        for writer in self._writers:
            writer.kill()
            writer.wait()
        for member in self._disconnected:
            self._sites.reconnect(member)

    def _wait_for_cpu_time(self, seconds):
        """Waits until the first writer exits or has used `seconds` of CPU, which ignores load."""
        first, deadline = self._writers[0], time.monotonic() + _TIMEOUT_SECONDS
        while first.poll() is None and self.cpu_seconds < seconds:
            assert time.monotonic() < deadline, "A cycle hangs."
            stat_fields = Path(f"/proc/{first.pid}/stat").read_text().rpartition(")")[2].split()
            self.cpu_seconds = (int(stat_fields[11]) + int(stat_fields[12])) / os.sysconf(
                "SC_CLK_TCK"
            )
            time.sleep(0.01)

    def _start_writer(self, *arguments):
        command = [sys.executable, "-m", "benchmarks.chaos.writer", "--home", self._home]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._writers.append(
            subprocess.Popen([*command, *arguments], cwd=_ROOT, text=True, **pipes)
        )

    def _list_running_writers(self):
        return [writer for writer in self._writers if writer.poll() is None]

    def inject_fault(self, fault, cpu_seconds):
        """Injects `fault` after `cpu_seconds`. Returns False if every writer has exited by then."""
        self._wait_for_cpu_time(cpu_seconds)
        if not (writers := self._list_running_writers()):
            return False
        kind, choice = fault
        if kind == CONCURRENT_WRITER:
            self._start_writer(*_CONCURRENT_COMMANDS[choice % len(_CONCURRENT_COMMANDS)])
        elif kind == DISCONNECT:
            self._disconnected.add(member := list(MEMBERS)[choice % len(MEMBERS)])
            self._sites.disconnect(member)
        elif kind == DISK_FULL:
            size_limit = (0, 300, 3000, 30_000)[choice % 4]
            for writer in writers:
                with suppress(BrokenPipeError):
                    os.write(writer.stdin.fileno(), b"%d\n" % size_limit)
        elif kind == RESTART:
            self._server.crash_and_restart()
        else:
            writers[choice % len(writers)].kill()
        self.injected.append(kind)
        return True

    def collect_problems(self):
        """Waits for the writers. A fault may fail one, but without a traceback or a password."""
        may_fail = bool({DISCONNECT, DISK_FULL, RESTART} & set(self.injected))
        problems = []
        self._wait_for_cpu_time(math.inf)
        for writer in self._writers:
            stderr = writer.communicate(timeout=_TIMEOUT_SECONDS)[1]
            allowed = (0, *[1] * may_fail, *[-signal.SIGKILL] * (KILL in self.injected))
            is_plain = not any(marker in stderr for marker in ("Traceback", "panicked", PASSWORD))
            if writer.returncode not in allowed or not is_plain:
                name, faults = " ".join(writer.args[5:]), ", ".join(self.injected) or "no fault"
                problems.append(
                    f"`{name}` exited with {writer.returncode} after {faults}:\n{stderr}"
                )
        return problems
