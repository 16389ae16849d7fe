"""A mart's measures by resource name, for comparing marts whose surrogate keys differ."""

from polars.testing import assert_frame_equal

from infomart_assets.runtime.sql import query_frame

_RESOURCE_TABLES = ("QUEUE", "QUEUE_ABN", "QUEUE_ACC_AGENT", "AGENT", "I_SESS_STATE")


def get_figures(mart):
    """Returns, by table, the sum of each measure for each resource name and period."""
    figures = {}
    for name in (f"AG2_{name}_{level}" for name in _RESOURCE_TABLES for level in ("HOUR", "YEAR")):
        table = mart.catalog.tables[name]
        measures = (column for column in table.data_columns if column not in table.key)
        sums = ", ".join(f"SUM(a.{column}) AS {column}" for column in measures)
        figures[name] = query_frame(
            mart,
            f"""SELECT RESOURCE_NAME, DATE_TIME_KEY, {sums}
                FROM {name} a JOIN RESOURCE_ USING (RESOURCE_KEY) GROUP BY ALL ORDER BY ALL""",
        )
    figures["Call_Type_Interval"] = query_frame(
        mart,
        """SELECT EnterpriseName, DateTime, SUM(CallsOffered) AS offered,
                  SUM(CallsHandled) AS handled, SUM(ServiceLevelCalls) AS within_threshold
           FROM Call_Type_Interval JOIN Call_Type USING (CallTypeID) GROUP BY ALL ORDER BY ALL""",
    )
    for name in ("INTERACTION_FACT", "TASK_FACT", "TASK_EVENT_FACT", "CHAT_SESSION_FACT"):
        figures[name] = query_frame(mart, f"SELECT COUNT(*) AS row_count FROM {name}")
    return figures


def assert_figures_equal(actual, expected):
    for name, expected_rows in expected.items():
        try:
            assert_frame_equal(actual[name], expected_rows)
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None
