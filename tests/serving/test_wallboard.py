"""The wallboard's headline, colours and filter, in a browser, from a real engine's rows."""

import pytest
from playwright.sync_api import expect

from infomart_assets.serving.realtime import stored_calls
from infomart_assets.serving.realtime.hub import Hub
from infomart_assets.serving.realtime.update import Status, Update
from infomart_assets.serving.web import live_pages
from tests.support.live import ClockedEngine
from tests.support.marts import build_mart
from tests.support.scripted import T0
from tests.support.scripted_media import MediaIdb
from tests.support.web import serve_pages

pytestmark = pytest.mark.slow

NOW = 600
EMAIL_WAIT = 92 * 3600 + 23 * 60 + 43
OPTIONS = {"targets-Q1.longest-wait": "10min", "targets-Q2.longest-wait": "20"}


def build_hub(directory):
    """Q1 and Q2 each have a caller who has waited for a minute, and VQ1 has six old e-mails."""
    idb = MediaIdb()
    for queue in ("Q1", "Q2"):
        idb.add_inbound(queue, NOW - 60, None)
        idb.add_party(queue, queue, f"waits {NOW - 60}", None)
    history = idb.tables["G_PARTY_HISTORY"]
    history[:] = [row for row in history if row["ADDED_TS"] is not None]
    for index in range(6):
        email = idb.add_email(f"email{index}", NOW - EMAIL_WAIT, None)
        idb.add_mediation(email, "Queue", NOW - EMAIL_WAIT, None)
        idb.add_virtual_queue(email, "VQ1", NOW - EMAIL_WAIT, None, status=8, cause=0)
    mart, hub = build_mart(directory / "mart", idb.write(directory / "idb"), options=OPTIONS), Hub()
    with ClockedEngine(mart) as live:
        live.advance_to(T0 + NOW)
        day = live.engine.day
        day.stored_accumulators = stored_calls.load_accumulators(mart, day.plan, T0 + NOW)
        boards = day.build_boards(T0 + NOW, all_measures=False)
    rows = {name: board.with_row_index("id").to_dicts() for name, board in boards.items()}
    hub.publish(Update(Status(T0 + NOW, "UTC", [], []), rows))
    return mart, hub


def test_the_headline_colours_and_filter(tmp_path, browser):
    mart, hub = build_hub(tmp_path)
    page = browser.new_page()

    def get_cell(queue, name):
        return page.locator(".rows .queue", has=page.get_by_text(queue, exact=True)).locator(
            f"[data-cell={name}]"
        )

    with serve_pages(mart.home, live_pages.build_routes(hub)) as url:
        try:
            page.goto(f"{url}/wallboard")
            expect(page.locator("#centre [data-cell=waiting]")).to_have_text("2", timeout=120_000)
            assert page.inner_text("#centre [data-cell=longest]").startswith("1:")
            assert page.inner_text("[data-cell=waitingDetail]") == "+ 6 e-mail or offline"
            assert get_cell("VQ1", "longest").inner_text() == "3d 20h"
            tones = [
                get_cell(name, "longest").get_attribute("class") for name in ("Q1", "Q2", "VQ1")
            ]
            assert tones == ["", "bad", ""]
            assert page.locator("#filtered").count() == 0
            expect(page.locator("#board")).to_have_css("opacity", "1", timeout=120_000)
            for width in (1360, 390):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") == width

            page.fill("[name=skill_groups]", "Q1")
            with page.expect_navigation():
                page.keyboard.press("Enter")
            names = page.locator("#queues .rows [data-cell=name]")
            expect(names).to_have_text(["Q1"], timeout=120_000)
            assert page.inner_text("#filtered").startswith("Filtered. Queues: Q1.")
        finally:
            # The server waits for the page's event stream to end.
            page.close()
