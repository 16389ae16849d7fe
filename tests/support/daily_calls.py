"""A mart with one queue, whose calls are added by day."""

from datetime import UTC, datetime, timedelta

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from resources.windows import DAY
from tests.support.marts import build_mart
from tests.support.scripted import T0, Idb

FIRST_DAY = datetime.fromtimestamp(T0, UTC).date()


def format_day(day_index):
    """Returns the partition key of the day `day_index` days after FIRST_DAY."""
    return str(FIRST_DAY + timedelta(days=day_index))


class DailyCalls:
    def __init__(self, directory, day_indexes, **options):
        """Builds `mart` with one abandoned call on each of `day_indexes`."""
        self.idb, self.path = Idb(), directory / "idb.db"
        self.mart = build_mart(directory / "mart", self.write_calls(day_indexes), **options)

    def write_calls(self, day_indexes):
        for day_index in day_indexes:
            number = len(self.idb.tables["G_CALL"])
            start = day_index * DAY + number
            call = self.idb.add_inbound(f"call {number}", start, start + 60)
            self.idb.add_party(call, "Q1", f"waits {start}", start + 60)
        return self.idb.write(self.path)

    def load_calls(self, day_indexes):
        self.write_calls(day_indexes)
        run_cycle(self.mart)
