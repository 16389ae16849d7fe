"""Finds the rows of the directory that contradict each other, and reports rows by their lines."""

import polars as pl

from infomart_assets.model.core.facts import OPEN_END_TS
from resources.errors import MartError

MAX_LISTED_PROBLEMS = 20


def check_consistency(rows: pl.DataFrame) -> None:
    """Raises MartError if a member has two names, or an agent two memberships at one time."""
    named_rows = rows.drop_nulls("NAME")
    first_name, first_line = (pl.first(name).over("KIND", "MEMBER") for name in ("NAME", "LINE"))
    name_conflict = pl.when(pl.col("NAME") != first_name).then(
        pl.format("{} is named {}, but {} on line {}", "MEMBER", "NAME", first_name, first_line)
    )
    overlaps = find_overlaps(rows.filter(KIND="AGENT")).with_columns(
        problem=pl.format(
            "{}. An agent is in one team at a time, and `to` includes its day", "problem"
        )
    )
    raise_problems(pl.concat([named_rows.with_columns(problem=name_conflict), overlaps]))


def find_overlaps(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns the memberships that overlap an earlier one of their member, with a `problem`.

    Ids with the same NAME are one member, and may repeat each other's memberships.
    """
    name = pl.col("NAME").max().over("MEMBER").fill_null(pl.col("MEMBER"))
    start, end = pl.col("START_TS").fill_null(0), pl.col("END_TS").fill_null(OPEN_END_TS)
    memberships = rows.with_columns(name=name).drop_nulls("GROUP_NAME").sort("name", start, "LINE")
    # Of the member's earlier rows, the one that ends last.
    indices = memberships.with_row_index("row").select(
        pl.when(end == end.cum_max()).then("row").forward_fill().shift(1).over("name")
    )
    earlier = memberships.select(pl.all().gather(indices.to_series()).name.prefix("earlier_"))
    is_repeated = (pl.col("MEMBER") != pl.col("earlier_MEMBER")) & (
        pl.col("GROUP_NAME") == pl.col("earlier_GROUP_NAME")
    )
    other_file = pl.when(pl.col("PATH") != pl.col("earlier_PATH")).then(
        " of " + pl.col("earlier_PATH")
    )
    problem = pl.format(
        "the membership of {} in {} overlaps that in {} on line {}{}",
        *("name", "GROUP_NAME", "earlier_GROUP_NAME", "earlier_LINE", other_file.fill_null("")),
    )
    return (
        memberships.hstack(earlier)
        .filter(pl.col("earlier_LINE").is_not_null(), ~is_repeated)
        .filter(start < pl.col("earlier_END_TS").fill_null(OPEN_END_TS))
        .select(*rows.columns, problem=problem)
    )


def format_problems(rows: pl.DataFrame) -> list[str]:
    """Returns a message for each of the first `rows` that have a `problem`."""
    problems = rows.drop_nulls("problem").sort("PATH", "LINE")
    messages = [
        f"{path}, line {line}: {problem}{'' if problem.endswith('?') else '.'}"
        for path, line, problem in problems[:MAX_LISTED_PROBLEMS]["PATH", "LINE", "problem"].rows()
    ]
    omitted_count = len(problems) - len(messages)
    return [*messages, *([f"There are {omitted_count:,} more such lines."] * bool(omitted_count))]


def raise_problems(rows: pl.DataFrame) -> None:
    if messages := format_problems(rows):
        raise MartError("\n".join([*messages, "Nothing was loaded."]))
