"""Masking and erasing one phone number in each spelling."""

import json
import re

import polars as pl
import pytest

from infomart_assets.model.catalog.catalog import OPTIONS
from infomart_assets.model.catalog.masking import build_masks
from infomart_assets.model.core.gidb import G_CALL, STG_REJECTS
from infomart_assets.model.formats.amazon_connect import STG_CONTACT
from infomart_assets.model.formats.asterisk import STG_QUEUE_LOG_CALL
from infomart_assets.model.formats.genesys_cloud import STG_CONVERSATION
from resources.erasure import ErasureList
from resources.options import Options
from resources.phone_masks import mask_numbers

MASKED_SPELLINGS = {
    "4155550124 (Jo)": "415555xxxx (Jo)",
    "4155550126#": "415555xxxx#",
    "4155550127 x12": "415555xxxx x12",
    "4155550127x12": "415555xxxxx12",
    "415-555-0127 x 12": "415-555-xxxx x 12",
    "415.555.0127 ext. 12": "415.555.xxxx ext. 12",
    "415-555-0124 (2)": "415-555-xxxx (2)",
    "+1(415)555\u20110124": "+1(415)555\u2011xxxx",
    "+1415555 0124": "+1415555 xxxx",
    "+44 (0)20 7946 0958 (2)": "+44 (0)20 7946 xxxx (2)",
    "06.12.34.56.78": "06.12.34.xxxx",
    "Jo 2 4155550124": "Jo 2 415555xxxx",
    "4155550124/4155550125": "415555xxxx/415555xxxx",
    "415-555-0124 415-555-0125": "415-555-xxxx 415-555-xxxx",
    "020 7946 0958 020 7946 0959": "020 xxxx",
    "SIP/4155550130-0000001a": "SIP/415555xxxx-0000001a",
    "PJSIP/415-555-0130-00000012": "PJSIP/415-555-xxxx-00000012",
    "SIP/trunk1/4155550130": "SIP/trunk1/415555xxxx",
    "Local/4155550130@from-queue-00000012;1": "Local/415555xxxx@from-queue-00000012;1",
    '"Jo" <sip:+14155550130@192.168.100.200:5060;user=phone>': (
        '"Jo" <sip:+1415555xxxx@192.168.100.200:5060;user=phone>'
    ),
    "SIP/100-00000012": "SIP/100-00000012",
    "forgotten-3f9a1234567890123456": "forgotten-3f9a1234567890123456",
}


def mask_texts(texts, digit_count):
    return pl.DataFrame({"text": list(texts)}).select(mask_numbers(pl.col("text"), digit_count))[
        "text"
    ]


def mask_row(table, **values):
    options = Options(OPTIONS, {"infomart": {"masked-caller-digits": 4}})
    rows = table.conform(pl.DataFrame([values]))
    masked_rows = rows.with_columns(build_masks(options)[table.name])
    assert masked_rows.with_columns(build_masks(options)[table.name]).equals(masked_rows)
    return masked_rows.row(0, named=True)


@pytest.mark.parametrize("spelling", MASKED_SPELLINGS)
def test_a_number_is_masked_in_a_column_and_in_each_copy_of_its_record(spelling):
    expected = MASKED_SPELLINGS[spelling]
    assert mask_row(G_CALL, CALLANI=spelling)["CALLANI"] == expected
    line = mask_row(STG_QUEUE_LOG_CALL, EVENT="ENTERQUEUE", DATA=f"|{spelling}|1")
    assert line["DATA"] == f"|{expected}|1"

    def encode_attributes(phone):
        return json.dumps({"Phone": phone, "Case": "20260302001"}, ensure_ascii=False)

    def encode_conversation(phone):
        return json.dumps(
            {"ani": phone, "attributes": encode_attributes(phone)}, ensure_ascii=False
        )

    contact = mask_row(STG_CONTACT, ATTRIBUTES=encode_attributes(spelling))
    assert contact["ATTRIBUTES"] == encode_attributes(expected)
    conversation = mask_row(STG_CONVERSATION, CONTENT=encode_conversation(spelling))
    assert conversation["CONTENT"] == encode_conversation(expected)


@pytest.mark.parametrize("digit_count", range(1, 8))
def test_masking_is_idempotent_and_can_be_widened(digit_count):
    masked = mask_texts(MASKED_SPELLINGS, digit_count).to_list()
    assert mask_texts(masked, digit_count).to_list() == masked
    assert masked[0] == "4155550124"[:-digit_count] + "x" * digit_count + " (Jo)"
    assert mask_texts(masked[:3], 7).to_list() == mask_texts(MASKED_SPELLINGS, 7)[:3].to_list()


def test_a_json_number_and_a_channel_under_any_name_are_masked():
    attributes = {"Phone": 4155550123, "Leg": "SIP/4155550130-0000001a", "Amount": 12000000}
    masked = json.loads(mask_row(STG_CONTACT, ATTRIBUTES=json.dumps(attributes))["ATTRIBUTES"])
    assert masked == attributes | {"Phone": "415555xxxx", "Leg": "SIP/415555xxxx-0000001a"}


def erase_texts(value, texts, table=G_CALL, column="CALLANI"):
    """Erases `value`, and returns `texts` with each pseudonym shown as `*`."""
    rows = table.conform(pl.DataFrame({column: list(texts)}))
    erased_rows = ErasureList("secret", [], []).with_value(value).erase_values(table, rows)
    return [re.sub("forgotten-[0-9a-f]{20}", "*", text) for text in erased_rows[column]]


AMERICAN_SPELLINGS = {
    "4155550123": "*",
    "+14155550123": "*",
    "14155550123": "*",
    "0014155550123": "*",
    "(415) 555-0123": "*",
    "+1 (415) 555.0123": "*",
    "1-415-555-0123 x12": "* x12",
    "4155550123x12": "*x12",
    "4155550123#": "*#",
    "4155550123 (Jo)": "* (Jo)",
    "tel:+14155550123": "tel:*",
    "SIP/4155550123-0000001a": "SIP/*-0000001a",
    "SIP/4155550123-00000012": "SIP/*-00000012",
    "Local/4155550123@from-queue-00000012;1": "Local/*@from-queue-00000012;1",
    '"Jo" <sip:+14155550123@10.0.0.1>': '"Jo" <sip:*@10.0.0.1>',
}
AMERICAN_MENTIONS = {
    "Call Jo (4155550123) at 09:30 415 555 0123.": "Call Jo (*) at 09:30 *.",
    "4155550199 4155550123 2026-03-02": "4155550199 * 2026-03-02",
    "site-1/4155550123/2": "site-1/*/2",
    "in-4155550123-20260302_0900.wav": "in-*-20260302_0900.wav",
}
OTHER_VALUES = [
    "4155550124",
    "5550123",
    "2125550123",
    "41555501234",
    "24155550123",
    "+44 415 555 0123",
    "+444155550123",
    "ORD4155550123",
    "a4155550123f",
]


@pytest.mark.parametrize("value", AMERICAN_SPELLINGS)
def test_each_spelling_erases_all_others_and_no_other_number(value):
    expected = AMERICAN_SPELLINGS | AMERICAN_MENTIONS | {text: text for text in OTHER_VALUES}
    assert dict(zip(expected, erase_texts(value, expected), strict=True)) == expected
    assert erase_texts(value, expected, STG_REJECTS, "CONTENT") == list(expected.values())


def test_trunk_and_international_prefixes_are_equivalent():
    spellings = ["020 7946 0958", "+44 (0)20 7946 0958", "00442079460958", "442079460958"]
    other_values = ["+1 207 946 0958", "020 7946 0959", "0121 946 0958"]
    for value in spellings:
        assert erase_texts(value, spellings + other_values) == ["*"] * 4 + other_values


def test_a_time_with_the_digits_of_a_forgotten_number_is_kept():
    times = ["1772442000", "1772442000.1", "soon|1772442000|sales"]
    assert erase_texts("0177 2442000", [*times, "+491772442000"]) == [*times, "*"]
    assert erase_texts("20260302", ["2026-03-02 09:00", "20 26 03 02"]) == ["2026-03-02 09:00", "*"]


def test_json_stays_valid_and_a_longer_id_is_kept():
    attributes = json.dumps({"Phone": 4155550123, "Note": "Call\n415 555 0123"})
    (erased,) = erase_texts("4155550123", [attributes], STG_CONTACT, "ATTRIBUTES")
    assert json.loads(erased) == {"Phone": "*", "Note": "Call\n*"}
    assert erase_texts("CUST-12", ["CUST-12,CUST-123"], STG_REJECTS, "CONTENT") == ["*,CUST-123"]
