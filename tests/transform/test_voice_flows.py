"""Each scripted voice flow gives its expected resource and segment facts."""

import pytest

from tests.support.marts import build_mart
from tests.support.scripted import (
    Idb,
    query_resource_facts,
    query_segments,
)
from tests.support.voice_flows import FLOWS


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory, idb = tmp_path_factory.mktemp("flows"), Idb()
    for name, (script, _, _) in FLOWS.items():
        script(idb, name)
    mart = build_mart(directory / "mart", idb.write(directory / "idb.db"))
    return query_resource_facts(mart), query_segments(mart)


@pytest.mark.parametrize("name", FLOWS)
def test_flow(built, name):
    _, resources, segments = FLOWS[name]
    assert (built[0][name], built[1][name]) == (resources, segments)


def test_each_flow_is_one_interaction(built):
    assert {name for name, facts in built[0].items() if facts} == set(FLOWS)
