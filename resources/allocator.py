"""Memory allocator settings. They affect the whole process, so only entry points apply them."""

import ctypes
import os
import platform

_M_ARENA_MAX = -8


def configure_allocator() -> None:
    """Call this before importing Polars. Child processes inherit the settings."""
    # glibc keeps freed memory in per-thread arenas, which doubles the peak memory of concurrent
    # writers. The limit must be set before the first thread starts.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
        os.environ["MALLOC_ARENA_MAX"] = "1"
    # By default Polars releases freed memory within 500 ms, and the next chunk allocates it again.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:1500,muzzy_decay_ms:0")
