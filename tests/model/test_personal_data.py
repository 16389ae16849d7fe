"""Every text column of a source table declares whether it is personal."""

from dataclasses import replace

import polars as pl

from infomart_assets.model.catalog import masking
from infomart_assets.model.catalog.catalog import OPTIONS, SOURCE_TABLES
from infomart_assets.model.core.operations import MASKED_DIGITS
from infomart_assets.model.core.personal_data import ClassifiedColumn, Masker, personal_text
from infomart_assets.model.formats.call_table import STG_CALL_RECORD
from resources.options import Options
from resources.table import text


def list_unclassified_columns(tables):
    return [
        f"{table.name}.{column.name}"
        for table in tables
        for column in table.columns
        if column.sql_type == "text" and not isinstance(column, ClassifiedColumn)
    ]


def test_every_text_column_of_a_source_table_is_classified():
    assert list_unclassified_columns(SOURCE_TABLES) == [], (
        "Declare these with personal_text or nonpersonal_text."
    )


def test_a_column_declared_as_plain_text_is_reported():
    table = replace(STG_CALL_RECORD, columns=(*STG_CALL_RECORD.columns, text("NOTE", "A note.")))
    assert list_unclassified_columns([table]) == ["STG_CALL_RECORD.NOTE"]


def test_a_new_table_is_masked_as_its_columns_declare(monkeypatch):
    columns = (
        personal_text("NUMBER", "A number.", Masker.mask_column),
        personal_text("EMPLOYEE", "An employee number.", None),
    )
    table = replace(STG_CALL_RECORD, name="STG_NEW", columns=columns)
    monkeypatch.setattr(masking, "SOURCE_TABLES", (table,))
    options = Options(OPTIONS, {MASKED_DIGITS.section: {MASKED_DIGITS.name: "4"}})
    rows = pl.DataFrame({"NUMBER": ["5551234567"], "EMPLOYEE": ["5551234567"]})
    masked_rows = rows.with_columns(masking.build_masks(options)["STG_NEW"])
    assert masked_rows.rows() == [("555123xxxx", "5551234567")]
