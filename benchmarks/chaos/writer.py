"""The `infomart` command, whose disk fills when a number of bytes arrives on standard input."""

import os
import resource
import threading

from infomart_assets.cli.main import main


def _fill_disk():
    # A write past the limit stops short and then fails, as on a full disk.
    if tokens := os.read(0, 100).split():
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(tokens[0]),) * 2)


threading.Thread(target=_fill_disk, daemon=True).start()
main()
