"""Rates exclude cleared queue entries, and are rounded once."""

import json

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.serving.reports import charts, export, registry
from infomart_assets.serving.reports.formatting import format_value
from tests.support.call_tables import Call, load_calls
from tests.support.marts import build_mart
from tests.support.reports import get_report_rows, run_report
from tests.support.scripted import T0, Idb


def test_the_abandon_rate_leaves_out_visits_cleared_from_a_parallel_queue(tmp_path):
    """One call waits in VQ1 and VQ2 and is answered from VQ1. Another abandons in VQ2."""
    idb = Idb()
    routing_party = idb.add_party(idb.add_inbound("answered", 0, 60), "RP", "waits 0", 10)
    idb.add_party("answered", "A", "rings 10, talks 12", 60, routing_party)
    idb.add_party(idb.add_inbound("abandoned", 0, 30), "RP", "waits 0", 30)
    idb.add_virtual_queue("answered", "VQ1", 0, 10, target="A")
    idb.add_virtual_queue("answered", "VQ2", 0, 10, cause=101)
    idb.add_virtual_queue("abandoned", "VQ2", 0, 30, status=1, cause=2)
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    columns = ("entered", "abandoned_pct", "service_level_pct")
    assert get_report_rows(mart, "queue-summary", "by=all")[columns].rows() == [(3, 50, 50)]
    assert get_report_rows(mart, "traffic")["abandoned_pct"].item() == 50
    assert get_report_rows(mart, "business-results")["abandoned_pct"].item() == 50
    mart.set_option("reports", "abandon-rate", "ABANDONED / ENTERED")
    assert get_report_rows(mart, "queue-summary", "by=all")["abandoned_pct"].item() == 33.33


def test_a_percentage_is_rounded_once(mart, tmp_path):
    """10 of 22 is 45.4545%, 1 of 16 is 6.25%, and 23 of 80 is 28.75%."""
    shares = {"A": (10, 22), "B": (1, 16), "C": (23, 80)}
    queue_entries = [
        (queue, 10 if index < timely_count else 30)
        for queue, (timely_count, call_count) in shares.items()
        for index in range(call_count)
    ]
    calls = [
        Call(index, T0 + 100 * index, queue, "Ann", wait, 20, 0)
        for index, (queue, wait) in enumerate(queue_entries)
    ]
    load_calls(mart, calls, "desk")
    run_cycle(mart)
    result, outputs = run_report(mart, "queue-summary"), {}
    for kind in ("table", "json"):
        export.save_report(
            mart, registry.get_report("queue-summary"), result, kind, tmp_path / kind
        )
        outputs[kind] = (tmp_path / kind).read_text()
    header, _, *lines = (line.split() for line in outputs["table"].splitlines())
    index_from_end = header.index("service_level_pct") - len(header)
    assert [line[index_from_end] for line in lines] == ["45.5", "6.3", "28.8"]
    assert [row["service_level_pct"] for row in json.loads(outputs["json"])] == [45.45, 6.25, 28.75]
    levels = next(result.iter_parts())["service_level_pct"]
    assert [format_value(level, "percent") for level in levels] == ["45.5%", "6.3%", "28.8%"]
    plot = (
        run_report(mart, "queue-summary", "queue=A&from=2026-03-01&to=2026-03-04")
        .build_overview()
        .plots[1]
    )
    assert charts.build_figure(plot)["data"][0]["y"] == [None, 45.5, None, None]
