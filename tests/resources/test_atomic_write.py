import pytest

from resources.storage import write_atomically


def test_the_target_changes_only_when_the_block_ends(tmp_path):
    (path := tmp_path / "report.csv").write_text("old")
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_keeps_the_target_and_leaves_no_file(tmp_path):
    (path := tmp_path / "report.csv").write_text("old")
    with pytest.raises(InterruptedError), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise InterruptedError
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
