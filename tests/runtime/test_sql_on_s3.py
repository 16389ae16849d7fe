"""`infomart sql` and `explain` over a lake on S3."""

import pytest

from infomart_assets.mart import Mart
from infomart_assets.model.core.dimensions import MEDIA_TYPE, TENANT
from resources.errors import MartError
from tests.support.cli import invoke_cli
from tests.support.marts import query_rows

pytestmark = pytest.mark.slow


def test_a_query_reads_only_the_files_of_the_tables_that_it_names(s3, tmp_path):
    bucket = s3.create_bucket()
    invoke_cli(tmp_path / "mart", "init", "--time-zone", "UTC", "--lake", bucket / "lake")
    invoke_cli(tmp_path / "mart", "run")
    mart = Mart(tmp_path / "mart")
    sql = f"SELECT MEDIA_NAME FROM {MEDIA_TYPE.name} WHERE MEDIA_TYPE_KEY = 1 LIMIT 1"
    assert query_rows(mart, sql) == [("Voice",)]
    (bucket / "other.txt").write_text("text")
    for reader in (f"read_text('{bucket}/other.txt')", f"glob('{bucket}/*')"):
        with pytest.raises(MartError, match="can read only the mart's tables"):
            query_rows(mart, f"SELECT * FROM {reader}, {TENANT.name}")
