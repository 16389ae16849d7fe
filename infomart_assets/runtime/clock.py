"""The clock of the iWD jobs."""

import time


def get_current_timestamp() -> int:
    return int(time.time())
