"""The commands `forecast` and `staffing`."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from infomart_assets.cli.shared import Command, add_output_options, connect_mart, print_lines
from resources.errors import MartError

_NUMBER = r"([0-9]{1,9}(?:\.[0-9]+)?|\.[0-9]+)"
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "min": 60, "h": 3600, "hour": 3600, "day": 86_400}
_NAME_KINDS = ("tenant", "medium", "queue", "group")
_ESTIMATE = "auto"


def parse_duration(text: str, default_unit: str | None = "s") -> float:
    match = re.fullmatch(rf"{_NUMBER}? ?([a-z]*)", text.strip().lower())
    if not (match and match[0] and (unit := match[2] or default_unit) in _SECONDS_BY_UNIT):
        raise ValueError(f"expected a duration such as 180s, 30min or 1h, not {text!r}.")
    if not 0.1 <= (seconds := float(match[1] or 1) * _SECONDS_BY_UNIT[unit]) <= 31 * 86_400:
        raise ValueError(f"expected a duration from 0.1 seconds to 31 days, not {text!r}.")
    return seconds


def parse_share(text: str) -> float:
    """Reads 30, 30% and 0.3 alike. A bare 1 could be 1% or 100%, and is refused."""
    match = re.fullmatch(rf"{_NUMBER} ?(%?)", text.strip())
    if not match or (value := float(match[1])) > 100:
        raise ValueError(f"expected a percentage from 0% to 100%, such as 30%, not {text!r}.")
    if value == 1 and not match[2]:
        raise ValueError(f"{text!r} is ambiguous: write 1% or 100%.")
    return value if value < 1 and not match[2] else value / 100


def _parse_target(text: str) -> tuple[float, float]:
    match = re.fullmatch(rf"(.+)/ ?{_NUMBER} ?s?", text.strip())
    if not match:
        raise ValueError(f"expected a percentage and seconds, such as 80/20, not {text!r}.")
    return parse_share(match[1]), float(match[2])


def _parse_calls(text: str) -> float:
    if not re.fullmatch(_NUMBER, text.strip()):
        raise ValueError(f"expected a number from 0 to 999999999, not {text!r}.")
    return float(text)


def _parse_patience(text: str) -> float | str:
    return _ESTIMATE if text.lower() == _ESTIMATE else parse_duration(text)


def _parse_shrinkage(text: str) -> float:
    if (share := parse_share(text)) > 0.99:
        raise ValueError(f"{text} is impossible, since no agent would remain. The limit is 99%.")
    return share


def _parse_occupancy(text: str) -> float:
    if (share := parse_share(text)) < 0.05:
        raise ValueError(f"a cap of {text} is impossible to staff. The minimum is 5%.")
    return share


def _add_staffing_options(command: Command) -> Command:
    options = [
        click.option(
            "--patience",
            type=_parse_patience,
            metavar=f"SECONDS|{_ESTIMATE}",
            help=f"Callers' mean patience, for Erlang A; {_ESTIMATE} estimates it from the mart.",
        ),
        click.option(
            "--shrinkage",
            type=_parse_shrinkage,
            metavar="PERCENT",
            default="0%",
            help="The share of scheduled time in which agents take no calls.",
        ),
        click.option(
            "--max-occupancy",
            type=_parse_occupancy,
            metavar="PERCENT",
            default="100%",
            help="The highest share of their time that agents may be busy.",
        ),
        *(
            click.option(
                f"--{kind}",
                multiple=True,
                metavar="NAME",
                help=f"Only this {kind}. May be repeated.",
            )
            for kind in _NAME_KINDS
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return add_output_options(command)


def _pop_names(parameters: dict[str, Any]) -> list[tuple[str, str]]:
    return [(kind, name) for kind in _NAME_KINDS for name in parameters.pop(kind)]


@click.command()
@click.option("--as-of", metavar="DATE", help="The first day. By default, the one after the data.")
@click.option("--days", "day_count", type=click.IntRange(1, 366), default=7, help="How many days.")
@click.option("--level", type=click.Choice(["15min", "30min", "hour", "day"]), default="30min")
@click.option("--hours", metavar="open|closed", help="Only those periods, by the opening hours.")
@click.option("--sort", metavar="COLUMN", help="Sort by COLUMN; by -COLUMN for descending order.")
@click.option("--search", metavar="WORDS", help="Only the rows whose text has all of WORDS.")
@click.option("--store", is_flag=True, help="Also replace that day's rows in QUEUE_FORECAST.")
@_add_staffing_options
@click.pass_obj
def forecast(
    home: Path,
    /,
    as_of: str | None,
    day_count: int,
    store: bool,
    kind: str,
    output: Path | None,
    **parameters: Any,
) -> None:
    """Forecast each queue's calls, handle time and agents, from the data before a day."""
    from infomart_assets.model.reports.filters import Filters, parse_date_range
    from infomart_assets.serving.reports import export
    from infomart_assets.serving.reports.planning.forecast import Forecast, get_next_day
    from infomart_assets.serving.reports.planning.staffing import Assumptions, estimate_patience
    from infomart_assets.serving.reports.row_selection import select_rows

    assumptions = {name: parameters.pop(name) for name in Assumptions._fields}
    names = _pop_names(parameters)
    filters, mart = Filters.parse([*parameters.items(), *names]), connect_mart(home)
    first_day = parse_date_range(as_of)[0] if as_of else get_next_day(mart)
    notes = []
    if assumptions["patience"] == _ESTIMATE:
        history_filters = Filters(last=first_day - timedelta(1), names=filters.names)
        assumptions["patience"], note = estimate_patience(mart, history_filters)
        notes.append(note)
    report = Forecast(first_day, day_count, Assumptions(**assumptions))
    result = select_rows(report.run(mart, filters), filters)
    if store:
        from infomart_assets.pipeline.jobs import etl_cycle, forecasts

        with etl_cycle.start_job(mart, forecasts.JOB) as job:
            forecasts.store_forecast(job, first_day)
    # Standard output carries only the rows, since a program may parse it.
    use_stderr = kind != "table" or bool(output)
    heading = f"Forecast, {first_day} to {result.filters.last} ({mart.zone.key})"
    print_lines(heading, err=use_stderr)
    has_rows = export.save_report(mart, report, result, kind, output)
    print_lines(
        *([] if has_rows else [result.empty_message]), *notes, *result.notes, err=use_stderr
    )


@click.command()
@click.option(
    "--calls", type=_parse_calls, metavar="NUMBER", required=True, help="In the interval."
)
@click.option(
    "--interval",
    type=lambda text: parse_duration(text, default_unit=None),
    metavar="DURATION",
    default="30min",
    help="Its length, with a unit.",
)
@click.option("--aht", type=parse_duration, metavar="SECONDS", required=True, help="Handle time.")
@click.option(
    "--target",
    type=_parse_target,
    metavar="PERCENT/SECONDS",
    default="80/20",
    help="The service level.",
)
@click.option(
    "--agents", type=click.IntRange(1, 10**8), help="Rate this many, instead of finding the fewest."
)
@_add_staffing_options
@click.pass_obj
def staffing(
    home: Path,
    /,
    calls: float,
    interval: float,
    aht: float,
    target: tuple[float, float],
    agents: int | None,
    kind: str,
    output: Path | None,
    **parameters: Any,
) -> None:
    """Compute the agents that an interval needs. Only `--patience auto` reads a mart."""
    import duckdb

    from infomart_assets.model.forecasting.erlang import Goal
    from infomart_assets.model.reports.filters import Filters
    from infomart_assets.serving.output import write_result
    from infomart_assets.serving.reports.planning import staffing as planning
    from infomart_assets.serving.reports.rounding import FILE_DECIMALS, round_columns

    filters, notes = Filters.parse(_pop_names(parameters)), []
    if parameters["patience"] == _ESTIMATE:
        parameters["patience"], note = planning.estimate_patience(connect_mart(home), filters)
        notes.append(note)
    elif filters.names:
        raise MartError(f"--{next(iter(filters.names))} applies only to --patience {_ESTIMATE}.")
    assumptions = planning.Assumptions(**parameters)
    goal = Goal(*target, max_occupancy=assumptions.max_occupancy)
    row, warnings = planning.build_staffing_row(
        calls * aht / interval, aht, goal, assumptions, agents
    )
    with duckdb.connect() as connection:
        write_result(
            connection.from_arrow(round_columns(row, FILE_DECIMALS).to_arrow()), kind, output
        )
    print_lines(*notes, *warnings, err=kind != "table" or bool(output))
