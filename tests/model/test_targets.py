"""The options of service targets."""

import pytest

from infomart_assets.model.reports.targets import SUBJECT, Targets, get_targets
from resources.errors import MartError
from resources.options import Options


def test_a_queue_takes_each_target_from_the_first_section_that_sets_it():
    options = Options(
        SUBJECT.options,
        {
            "targets": {"abandon-rate": "5%", "speed-of-answer": 30},
            "targets-Sales": {"service-level": 92.5, "abandon-rate": "none"},
            "targets-Old sales": {"service-level": 50, "handle-time": "5min"},
        },
    )
    assert get_targets(options) == get_targets(options, "Help") == Targets(80, 5, 30, None, 120, 1)
    assert get_targets(options, "Sales", ["Old sales"]) == Targets(92.5, None, 30, 300, 120, 1)
    assert get_targets(options, "Help", is_offline=True) == Targets(None, 5, None, None, None, 1)
    assert get_targets(options, "Sales", is_offline=True).service_level_pct == 92.5


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("service-level", "0.8", "Write 80% or 0.8%"),
        ("service-level", "80/20", "percentage"),
        ("service-level", "101", "from 0 to 100"),
        ("abandon-rate", "nan", "percentage"),
        ("handle-time", "0", "above 0"),
        ("speed-of-answer", "-5", "above 0"),
    ],
)
def test_an_invalid_target_is_rejected(name, value, message):
    with pytest.raises(MartError, match=message):
        Options(SUBJECT.options, {"targets-Sales": {name: value}})
