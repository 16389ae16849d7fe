"""A thread that another can stop, even while it waits for a database."""

import sqlite3
from threading import Event, Lock, Thread, current_thread
from typing import Any

import sqlalchemy as sa


class StoppedError(Exception):
    """Raised at a checkpoint of a thread that was stopped."""


class StoppableThread(Thread):
    """Stops at its next checkpoint. Every database statement is a checkpoint."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._stop_requested = Event()
        self._connection: Any = None
        self._connection_lock = Lock()

    def stop(self) -> None:
        """Also cancels the running statement, which releases its locks."""
        self._stop_requested.set()
        with self._connection_lock:
            if isinstance(self._connection, sqlite3.Connection):
                self._connection.interrupt()
            elif self._connection and not self._connection.closed:
                self._connection.cancel()

    def raise_if_stopped(self) -> None:
        if self._stop_requested.is_set():
            raise StoppedError

    def set_connection(self, connection: Any) -> None:
        with self._connection_lock:
            self._connection = connection


@sa.event.listens_for(sa.Engine, "before_cursor_execute")
def _on_statement(connection: sa.Connection, *_: Any) -> None:
    if isinstance(thread := current_thread(), StoppableThread):
        thread.set_connection(connection.connection.dbapi_connection)
        thread.raise_if_stopped()


@sa.event.listens_for(sa.Pool, "checkin")
@sa.event.listens_for(sa.Pool, "close")
def _on_release(*_: Any) -> None:
    """The connection may now serve another thread, whose statements must not be cancelled."""
    if isinstance(thread := current_thread(), StoppableThread):
        thread.set_connection(None)
