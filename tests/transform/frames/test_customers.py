"""Which addresses are one customer, and which identify nobody."""

import polars as pl
import pytest

from infomart_assets.model.core.customers import with_attached_customers, with_customers
from resources.phone_masks import MIN_DIGITS, mask_numbers

SPELLINGS = {
    "4155550123": (
        *("+14155550123", "(415) 555-0123 x12", "1-415-555-0123", "0014155550123", " 4155550123"),
        *("SIP/4155550123-0000001a", '"Jo" <sip:+14155550123@pbx>', "tel:+1.415.555.0123"),
    ),
    "2079460958": ("+44 (0)20 7946 0958", "020 7946 0958", "442079460958", "011442079460958"),
    "jo@example.com": ("Jo@Example.com", "Jo <jo@example.com>", "mailto:jo@example.com"),
    "0421": ("0421",),
    "x1": ("X1",),
    None: (
        *(None, "", " ", "0", "0000000000", "-", "Anonymous", "<unknown>", "Restricted"),
        *("sip:anonymous@anonymous.invalid", "+266696687", "415555****", "***-***-0123"),
    ),
}


def get_customers(values, normalize=with_customers):
    return normalize(pl.DataFrame({"value": values}, {"value": pl.String}), "value")["CUSTOMER"]


@pytest.mark.parametrize("customer", SPELLINGS)
def test_spellings_give_one_customer(customer):
    assert set(get_customers(SPELLINGS[customer])) == {customer}


@pytest.mark.parametrize("digit_count", range(1, MIN_DIGITS + 1))
def test_a_masked_number_gives_no_customer(digit_count):
    numbers = pl.Series([*SPELLINGS["4155550123"], *SPELLINGS["2079460958"], "1000001"])
    masked = pl.select(mask_numbers(pl.lit(numbers), digit_count)).to_series()
    assert set(get_customers(masked)) == {None}


def test_an_attached_id_keeps_its_zeros_and_punctuation():
    values = ["00123456789", "12-3456789", " cu7 ", "+1 415 555 0123", "unknown", "0"]
    expected = ["00123456789", "12-3456789", "cu7", "4155550123", None, None]
    assert get_customers(values, with_attached_customers).to_list() == expected
