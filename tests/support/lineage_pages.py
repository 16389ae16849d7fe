"""Steps in a browser through the pages of the assets."""

import re

from infomart_assets.orchestration.asset_specs import UPSTREAM_LINK_TEXT
from tests.support.dagster import wait_until

_OTHER_GROUPS = ("forecasts", "sources", "default")
"""The groups of the external assets and of users' assets."""


def read_column_description(dagster, page, asset, column):
    page.goto(f"{dagster.url}/assets/{asset}")
    page.get_by_placeholder("Filter columns").fill(column)
    name_cell = page.get_by_role("cell", name=column, exact=True)
    row = page.get_by_role("row").filter(has=name_cell).last
    row.wait_for()
    return row.text_content()


def open_upstream_graph(dagster, page, asset):
    """Follows the link in the description of `asset` to its upstream graph."""
    page.goto(f"{dagster.url}/assets/{asset}")
    page.get_by_role("link", name=UPSTREAM_LINK_TEXT).first.click()
    page.wait_for_url("**/asset-groups~**/**")


def assert_queue_month_is_explained(dagster, page, source_name):
    """Reads how ABANDONED is computed, and traces AG2_QUEUE_MONTH to the source `source_name`."""
    description = read_column_description(dagster, page, "AG2_QUEUE_MONTH", "ABANDONED")
    assert "rows of MEDIATION_SEGMENT_FACT where customer AND abandoned" in description
    assert "TECHNICAL_RESULT_CODE IN ('CUSTOMERABANDONED', 'ABANDONED')" in description

    open_upstream_graph(dagster, page, "AG2_QUEUE_MONTH")
    graph = page.locator("svg:has(foreignObject)")
    # The graph shortens long names in the middle.
    segments = re.compile("^MEDIATION_.*_FACT$")
    for name in ("AG2_QUEUE_SUBHR", segments, "GIDB_G_PARTY", source_name):
        graph.get_by_text(name, exact=True).first.wait_for()
    assert not graph.get_by_text("MEDIA_TYPE", exact=True).count()


def assert_no_partition_is_missing(dagster, page):
    """Waits until every table is materialized, then opens a backfill of all days."""
    query = """{ assetNodes { groupName partitionStats { numPartitions numMaterialized }
        assetMaterializations(limit: 1) { timestamp } } }"""

    def is_complete(node):
        statistics = node["partitionStats"] or {}
        return node["assetMaterializations"] and len(set(statistics.values())) <= 1

    def are_all_complete():
        nodes = dagster.post_graphql(query)["assetNodes"]
        return all(is_complete(node) for node in nodes if node["groupName"] not in _OTHER_GROUPS)

    wait_until(are_all_complete, "every partition to be materialized")
    page.goto(f"{dagster.url}/assets/AG2_CAMPAIGN_SUBHR")
    page.get_by_role("button", name="Materialize").first.click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name="All", exact=True).click()
    dialog.get_by_role("button", name="Launch backfill").click(trial=True)
    page.wait_for_load_state("networkidle")
    assert not dialog.get_by_text("Upstream data missing").count()
