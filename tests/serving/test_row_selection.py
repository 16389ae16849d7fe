"""Search, sorting and paging, on literal frames."""

import random

import polars as pl
import pytest

from infomart_assets.model.reports.filters import Filters
from infomart_assets.serving.reports.result import PERSON, Column, Overview, Result
from infomart_assets.serving.reports.row_selection import PAGE_ROWS, read_page, select_rows
from resources.errors import MartError

COLUMNS = [Column("name", "Name", "text", ""), Column("wait_s", "Wait", "seconds", "")]


def select_parts(parts, **parameters):
    result = Result(Filters(), COLUMNS, lambda: iter(parts), lambda: Overview(None, []))
    return select_rows(result, Filters.parse(parameters.items())).iter_parts()


def select_names(names, **parameters):
    rows = pl.DataFrame({"name": names}).with_columns(wait_s=1)
    return pl.concat(select_parts([rows], **parameters))["name"].to_list()


@pytest.mark.parametrize("sign", [1, -1])
def test_sorted_pages_contain_each_row_once_with_nulls_last(sign):
    generator = random.Random(1)
    rows = [(f"call {index}", generator.choice([None, 5, 40, 300])) for index in range(450)]
    frame = pl.DataFrame(rows, ["name", "wait_s"], orient="row")
    parts = [frame[:0], frame[:130], frame[130:131], frame[131:]]
    sort = "wait_s" if sign > 0 else "-wait_s"
    pages = [read_page(select_parts(parts, sort=sort), number) for number in (1, 2, 3, 4)]
    assert [(len(page.rows), page.row_count) for page in pages] == [
        (length, 450) for length in (PAGE_ROWS, PAGE_ROWS, 50, 0)
    ]
    expected = sorted(rows, key=lambda row: (row[1] is None, sign * (row[1] or 0)))
    assert [row for page in pages for row in page.rows.rows()] == expected


def test_a_page_spans_parts():
    frame = pl.select(wait_s=pl.int_range(500))
    page = read_page(frame.iter_slices(70), 2)
    assert page.rows["wait_s"].to_list() == list(range(200, 400))


def test_text_sorts_without_case_or_accents_and_numbers_by_value():
    expected = ["007", "10", "ann", "Émile", "Queue 2", "queue 10", "Zoe"]
    assert select_names(expected[::-1], sort="name") == expected


def test_a_label_sorts_by_its_order_column():
    rows = pl.DataFrame({"name": ["Friday", "Monday"], "wait_s": 1, "_order_name": [5, 1]})
    assert pl.concat(select_parts([rows], sort="name"))["name"].to_list() == ["Monday", "Friday"]


@pytest.mark.parametrize(
    ("search", "expected"),
    [("ZOLA emile", ["Émile Zola"]), (".*", ["a.*b"]), ("%", []), ("' --", ["O'Neil; --"])],
)
def test_a_search_matches_each_word_literally(search, expected):
    names = ["Émile Zola", "Emile", "a.*b", "O'Neil; --", None]
    assert select_names(names, search=search, sort="name") == expected


def test_a_search_matches_an_agents_full_name():
    rows = pl.DataFrame({"name": ["as1", "bk2"], "wait_s": 1, PERSON: ["Ann Smith", None]})
    assert pl.concat(select_parts([rows], search="smith"))["name"].to_list() == ["as1"]


def test_an_unknown_sort_column_is_rejected():
    with pytest.raises(MartError, match="no column 'wait' to sort by"):
        select_parts([], sort="-wait")
