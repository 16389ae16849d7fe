"""`infomart live`: the web server, and a child process that polls the sources.

They are separate processes so that a slow report cannot hold the GIL that the feed needs.
"""

import asyncio
import multiprocessing
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import uvicorn

from infomart_assets.runtime.failures import RECOVERABLE_ERRORS, describe_error
from infomart_assets.serving.realtime.hub import Hub
from infomart_assets.serving.realtime.update import Update
from infomart_assets.serving.web import live_pages
from infomart_assets.serving.web.app import create_app

_POLL_SECONDS, _RESTART_SECONDS = 0.15, 5
_OPEN_FILE_LIMIT = 10_000
_SWITCH_SECONDS = 0.0002
"""After each send, the feed waits this long for a report's thread to release the GIL."""


def run_server(home: Path, listener: socket.socket, token: str | None) -> None:
    """Runs until it is interrupted."""
    hub = Hub()
    app = create_app(home, token, live_pages.build_routes(hub))
    # The application applies proxy headers itself, after it has checked the peer's address.
    # An access log would hold the token of every link that signs in.
    settings = uvicorn.Config(
        app, log_level="warning", access_log=False, proxy_headers=False, timeout_graceful_shutdown=3
    )
    sys.setswitchinterval(_SWITCH_SECONDS)
    # Each client holds a connection, and the usual limit is 1,024. Windows lacks the module.
    with suppress(ModuleNotFoundError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILE_LIMIT)), hard))

    async def run_tasks() -> None:
        relay = asyncio.create_task(_supervise_engine(home, hub))
        try:
            await uvicorn.Server(settings).serve([listener])
        finally:
            relay.cancel()

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    loop_factory = settings.get_loop_factory()
    with suppress(KeyboardInterrupt), asyncio.Runner(loop_factory=loop_factory) as runner:
        runner.run(run_tasks())


async def _supervise_engine(home: Path, hub: Hub) -> None:
    """Restarts the engine whenever it exits. Meanwhile clients detect the missing heartbeats."""
    while True:
        try:
            await _run_engine(home, hub)
        except Exception as error:
            _print_error(error)
        print(
            f"Following the sources stopped, and starts again in {_RESTART_SECONDS} s.",
            file=sys.stderr,
        )
        await asyncio.sleep(_RESTART_SECONDS)


async def _run_engine(home: Path, hub: Hub) -> None:
    """Passes the updates of one engine process to `hub`, until that process ends."""
    context, loop = multiprocessing.get_context("spawn"), asyncio.get_running_loop()
    updates, sender = context.Pipe(duplex=False)
    engine = context.Process(target=_run_engine_loop, args=(home, sender), daemon=True)
    engine.start()
    sender.close()
    try:
        with suppress(EOFError, OSError):
            update = await loop.run_in_executor(None, updates.recv)
            hub.clear()
            while True:
                hub.publish(update)
                update = await loop.run_in_executor(None, updates.recv)
    finally:
        engine.kill()
        engine.join()


def _print_error(error: BaseException) -> None:
    print(f"Error: {describe_error(error)}", file=sys.stderr, flush=True)


def _run_engine_loop(home: Path, updates: Connection[Update, None]) -> None:
    from infomart_assets.serving.realtime.engine import Engine

    # Ctrl-C and systemd signal the whole group of processes, and the server then stops this one.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    engine = Engine(home)
    try:
        while True:
            updates.send(engine.compute_update(int(time.time())))
            deadline = time.monotonic() + (
                _POLL_SECONDS / 10 if engine.is_catching_up else _POLL_SECONDS
            )
            engine.run_deferred_tasks(int(time.time()))
            time.sleep(max(deadline - time.monotonic(), 0))
    except BrokenPipeError:
        pass
    except RECOVERABLE_ERRORS as error:
        _print_error(error)
    # A source that hangs would keep its thread, and so this process, from ending.
    os._exit(1)
