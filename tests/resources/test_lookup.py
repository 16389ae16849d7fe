import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from resources.lookup import is_in_pruned

IDS = st.lists(st.none() | st.integers(-(10**7), 10**7), max_size=150)


@given(selected_ids=IDS, other_ids=IDS)
def test_the_range_filter_equals_a_membership_test(selected_ids, other_ids):
    stored_ids = [*selected_ids, *other_ids, *(row_id + 1 for row_id in selected_ids if row_id)]
    rows = pl.DataFrame({"id": stored_ids}, {"id": pl.Int64})
    actual = rows.filter(is_in_pruned(pl.col("id"), pl.Series(selected_ids, dtype=pl.Int64)))
    assert actual["id"].to_list() == [
        row_id for row_id in stored_ids if row_id is not None and row_id in selected_ids
    ]
