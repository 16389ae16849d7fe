"""Lines of a queue log, with calls that are answered in time or late."""


def format_call(start_ts, wait_seconds, queue="Sales"):
    """Returns the timestamp and text of each line of a call that talks for 20 seconds."""
    prefix, answer_ts = f"{queue}-{start_ts}|{queue}", start_ts + wait_seconds
    events = [
        (start_ts, f"{prefix}|NONE|ENTERQUEUE||555|1"),
        (answer_ts, f"{prefix}|{queue}-agent|CONNECT|{wait_seconds}|x|1"),
        (answer_ts + 20, f"{prefix}|{queue}-agent|COMPLETECALLER|{wait_seconds}|20|1"),
    ]
    return [(timestamp, f"{timestamp}|{text}\n") for timestamp, text in events]


def format_calls(start_ts, end_ts, wait_seconds, queue="Sales"):
    """One call every five minutes."""
    starts = range(start_ts + 10, end_ts, 300)
    return [line for start in starts for line in format_call(start, wait_seconds, queue)]


def write_log(path, lines, until_ts):
    """Appends the `lines` up to `until_ts` that `path` lacks."""
    text = "".join(line for timestamp, line in sorted(lines) if timestamp <= until_ts)
    with path.open("a") as file:
        file.write(text[path.stat().st_size :])
