"""Reading directory files: their spellings, and the errors that name a line."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from infomart_assets.extract.directory.conflicts import check_consistency
from infomart_assets.extract.directory.loading import load_directory
from infomart_assets.extract.directory.reading import read_directory
from resources.errors import MartError

PARIS = ZoneInfo("Europe/Paris")
HEADER = "agent,team,from,to,name\n"


def read_text(tmp_path, text, date_format=None):
    (path := tmp_path / "teams.csv").write_text(text)
    rows = read_directory(path, PARIS, "utf-8", date_format).rows
    check_consistency(rows)
    return rows


@pytest.mark.parametrize(
    "text",
    [
        "agent,team,from,to\n201,Sales,2026-03-02,2026-03-29\n201,Sales,2026-03-02,2026-03-29\n",
        "Staff list\n\nTo;Team;Agent;From;Desk\n29.03.2026; Sales ;201.0;02.03.2026;4\n;;;;\n",
        "agent\tgroup\tfrom\tto\n201\tSales\t3/2/2026 12:00 AM\t3/29/2026 12:00 AM\n",
        "agent,team,from,to\n201,Sales,46083,46110\n",
    ],
)
def test_spellings_give_one_membership_that_includes_its_last_day(tmp_path, text):
    start, end = (datetime(2026, 3, day, tzinfo=PARIS).timestamp() for day in (2, 30))
    rows = read_text(tmp_path, text)
    assert rows["MEMBER", "GROUP_NAME", "START_TS", "END_TS"].rows() == [
        ("201", "Sales", start, end)
    ]


def test_placeholder_dates_are_no_limit(tmp_path):
    rows = read_text(tmp_path, f"{HEADER}ann,A,1900-01-01,9999-12-31,\n")
    assert rows["START_TS", "END_TS"].rows() == [(None, None)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("bob,A,,,\nann,A,2026-03-02,2026-03-01,", "line 3: it ends on 2026-03-01, before it"),
        ("ann,A,soon,,", "line 2: `from` is soon, which is not a date"),
        (",A,,,", "line 2: it names no agent"),
        ("ann,A,,2026-03-01,\nann,B,2026-03-01,,", "line 3: .* in B overlaps that in A on line 2"),
        (
            "ann,A,,,\nann,B,2026-01-01,2026-01-02,\nann,C,2026-02-01,,",
            "line 4: .* in C overlaps that in A on line 2",
        ),
        ("201,A,,,Ann\n305,B,,,Ann", "line 3: the membership of Ann in B overlaps"),
        (
            "201,A,,2026-01-31,Ann\n201,B,2026-02-01,,Bo",
            "line 3: 201 is named Bo, but Ann on line 2",
        ),
        ("ann,A,01/02/2026,,", "its day or its month first.*--date-format"),
    ],
)
def test_errors_name_their_line(tmp_path, lines, message):
    with pytest.raises(MartError, match=message):
        read_text(tmp_path, f"{HEADER}{lines}\n")


@pytest.mark.slow
def test_a_second_file_reports_the_history_that_it_removes(mart, tmp_path):
    (first := tmp_path / "first.csv").write_text(f"{HEADER}ann,A,,,\nbob,A,,,\n")
    (second := tmp_path / "second.csv").write_text(f"{HEADER}ann,B,2026-03-04,,\nbob,B,,,\n")
    load_directory(mart, first)
    (warning,) = (text for text in load_directory(mart, second)[1] if "removed" in text)
    assert "first.csv, line 2: the membership of ann in A is removed" in warning


def test_a_table_without_the_columns_is_refused(tmp_path):
    with pytest.raises(MartError, match="needs a header with the columns `agent` and `team`"):
        read_text(tmp_path, "id,name\n201,Ann\n")
