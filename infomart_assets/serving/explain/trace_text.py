"""A trace as lines and tables for a terminal."""

from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.serving.explain.timeline import Row, Timeline, format_duration


def build_match_table(interactions: list[Row]) -> pl.DataFrame:
    return pl.DataFrame(
        [
            {
                "INTERACTION_ID": interaction["INTERACTION_ID"],
                "STARTED": interaction["started"],
                "LASTED": interaction["lasted"],
                "KIND": interaction["kind"],
                "FROM": interaction["SOURCE_ADDRESS"] or "",
                "TO": interaction["TARGET_ADDRESS"] or "",
            }
            for interaction in interactions
        ]
    )


def format_trace_header(timeline: Timeline, zone: ZoneInfo) -> list[str]:
    interaction = timeline.interaction
    details = {
        "from": interaction["SOURCE_ADDRESS"],
        "to": interaction["TARGET_ADDRESS"],
        "about": interaction["SUBJECT"],
    }
    phrases = (f"{word} {text}" for word, text in details.items() if text)
    return [
        " ".join([f"Interaction {interaction['INTERACTION_ID']}: {interaction['kind']}", *phrases]),
        f"Began {interaction['started']} ({zone.key}); lasted: {interaction['lasted']}",
        f"Calls: {', '.join(timeline.calls)}",
        *([f"Fault in its source rows: {interaction['fault']}."] if interaction["fault"] else []),
    ]


def build_step_table(timeline: Timeline, zone: ZoneInfo) -> pl.DataFrame:
    rows = [
        (time_text, lane.name, lane.kind, interval.label, format_duration(interval.seconds), note)
        for time_text, lane, interval, note in timeline.list_steps(zone)
    ]
    names = ("TIME", "RESOURCE", "KIND", "WHAT", "LASTED", "NOTE")
    return pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row")
