from infomart_assets.model.catalog.catalog import OPTIONS, build_catalog
from resources.options import Options


def test_exactly_the_gidb_tables_are_declared_as_raw_input():
    tables = build_catalog(Options(OPTIONS, {})).tables.values()
    raw_tables = {table for table in tables if table.is_raw_input}
    assert raw_tables
    assert raw_tables == {table for table in tables if table.group == "gidb"}
