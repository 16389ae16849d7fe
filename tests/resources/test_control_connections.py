"""Pages and sensors open the mart for each request or tick."""

import gc

from infomart_assets.mart import Mart
from tests.support.marts import create_mart
from tests.support.postgres import run_postgres


def test_a_discarded_mart_closes_its_connections(tmp_path, postgres):
    with run_postgres(max_connections=10) as server:
        mart = create_mart(tmp_path / "mart", database=server.create_database())
        commit_number = mart.lake.take_snapshot().commit_number
        gc.disable()
        try:
            for _ in range(30):
                assert Mart(mart.home).lake.take_snapshot().commit_number == commit_number
        finally:
            gc.enable()
