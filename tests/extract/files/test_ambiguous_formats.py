"""The first rows of a large file are ambiguous, and a later row determines the format."""

from datetime import UTC, datetime

import pytest

from infomart_assets.extract.files.readers import text_files
from resources.errors import MartError
from tests.support.files import load_content
from tests.support.marts import query_rows

FORMATS = {
    "calls": (
        '[columns]\nstart = "When"\nagent = "Who"',
        "When,Who",
        "{date} 09:00,Zoë",
        "SELECT START_TS FROM STG_CALL_RECORD ORDER BY 1",
    ),
    "tasks": (
        '[columns]\nid = "Id"\ntime = "When"\nstate = "State"',
        "Id,When,State",
        "{number},{date} 09:00,new",
        "SELECT EVENT_TS FROM GIDB_TASK_EVENT ORDER BY 1",
    ),
    "asterisk": (
        None,
        "time,callid,queuename,agent,event,data",
        "{date} 09:00,{number},Q,NONE,ENTERQUEUE,\n{date} 09:01,{number},Q,NONE,ABANDON,1|1|60",
        "SELECT CREATED_TS FROM GIDB_G_CALL_V ORDER BY 1",
    ),
}


@pytest.fixture(autouse=True)
def line_by_line(monkeypatch):
    monkeypatch.setattr(text_files, "CHUNK_CHARACTERS", 1)


def load_lines(mart, kind, mapping, lines):
    path = mart.home.parent / "mapping.toml"
    path.write_text(mapping or "")
    load_content(mart, "\n".join(lines), kind, mapping_path=mapping and path)


def load_dates(mart, kind, dates, settings=""):
    mapping, header, line, _ = FORMATS[kind]
    lines = (line.format(date=date, number=number) for number, date in enumerate(dates, 1))
    load_lines(mart, kind, mapping and settings + mapping, [header, *lines])


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("spelling", ["{}/03/2026", "3/{}/2026"])
def test_one_late_date_determines_the_date_order_for_every_chunk(mart, kind, spelling):
    days = (2, 4, 13, 5)
    load_dates(mart, kind, map(spelling.format, days))
    expected = [(datetime(2026, 3, day, 9, tzinfo=UTC).timestamp(),) for day in sorted(days)]
    assert query_rows(mart, FORMATS[kind][-1]) == expected


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_with_only_ambiguous_dates_is_refused(mart, kind):
    with pytest.raises(MartError, match="2/03/2026 could have its day or its month first"):
        load_dates(mart, kind, ["2/03/2026", "4/03/2026"])


@pytest.mark.parametrize("kind", ["calls", "tasks"])
def test_the_opposite_date_format_stores_not_even_the_first_days(mart, kind):
    dates = ["2/03/2026", "4/03/2026", "13/03/2026"]
    with pytest.raises(MartError, match="13/03/2026 does not fit"):
        load_dates(mart, kind, dates, 'date-format = "%m/%d/%Y"\n')
    assert query_rows(mart, FORMATS[kind][-1]) == []


@pytest.mark.parametrize(
    ("talks", "expected"),
    [
        (["2,400", "1,087", "95"], [2400, 1087, 95]),
        (["2,400", "7", "12,25"], [2, 7, 12]),
        (["0.0125", "0.001041667"], [18 * 60, 90]),
    ],
)
def test_every_chunk_uses_the_duration_format_of_the_whole_column(mart, talks, expected):
    lines = (f"2026-03-02 09:0{minute};{talk}" for minute, talk in enumerate(talks))
    load_lines(mart, "calls", '[columns]\nstart = "When"\ntalk = "Talk"', ["When;Talk", *lines])
    actual = query_rows(mart, "SELECT TALK FROM STG_CALL_RECORD ORDER BY START_TS")
    assert actual == [(seconds,) for seconds in expected]
