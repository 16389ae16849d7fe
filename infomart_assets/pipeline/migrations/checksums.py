"""Format 1 stored no checksums, so those of its files are computed once and kept in a state."""

from concurrent.futures import ThreadPoolExecutor

from infomart_assets.runtime.job_run import JobRun
from resources import storage
from resources.integrity import CHECKSUMS_STATE, compute_checksum, find_defect
from resources.lake import LakeFile

_THREAD_COUNT = 2


def record_checksums(job: JobRun) -> None:
    """A file that is damaged already gets no checksum, and so stays detectable by decoding."""
    lake = job.mart.lake

    def compute_if_intact(file: LakeFile) -> dict[str, str]:
        location = lake.root / file.path
        with storage.translate_storage_errors(location, "read"):
            if find_defect(location, lake.get_expected_content(file)):
                return {}
            return {file.path: compute_checksum(location.read_bytes())}

    files = [
        file for file in lake.list_current_files() if not lake.get_expected_content(file).checksum
    ]
    checksums = lake.control.get_state(CHECKSUMS_STATE)
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        for entry in pool.map(compute_if_intact, files):
            checksums |= entry
    job.transact(lambda transaction: transaction.set_state(CHECKSUMS_STATE, checksums))
    lake.recorded_checksums = checksums
