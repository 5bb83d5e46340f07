"""Replacing files. tools/test_output.py and tools/test_export_files.py test the rest, through its users."""

import pytest

from tilewright import files
from tools.disk import room_for


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_under_a_lock_a_stale_draft_goes_and_the_permissions_stay(tmp_path):
    (tmp_path / files.LOCKED_DRAFT).write_text("half of a fi")
    (tmp_path / "state").touch(0o600)
    files.replace_under_lock(tmp_path / "state", [b"ne", b"w"])
    assert contents(tmp_path) == {"state": "new"}
    assert (tmp_path / "state").stat().st_mode & 0o777 == 0o600


def test_under_a_lock_no_link_is_followed(tmp_path):
    (tmp_path / "other").write_text("kept")
    for name in ("state", files.LOCKED_DRAFT):
        (tmp_path / name).symlink_to("other")
    files.replace_under_lock(tmp_path / "state", [b"new"])
    assert contents(tmp_path) == {"state": "new", "other": "kept"}


@pytest.mark.parametrize("replace", [files.replace, files.replace_under_lock])
def test_a_full_disk_leaves_the_old_file_and_names_it(tmp_path, replace):
    (tmp_path / "state").write_text("old")
    with pytest.raises(OSError, match="state'"), room_for(10):
        replace(tmp_path / "state", [bytes(100)])
    assert contents(tmp_path) == {"state": "old"}


def test_staged_files_arrive_only_if_all_were_written(tmp_path):
    before = {"a": "old", "b": "old", "notes": "old"}
    for name, text in before.items():
        (tmp_path / name).write_text(text)

    def save(then):
        with files.staged(tmp_path, [tmp_path / "a", tmp_path / "b"]) as stage:
            stage.mkdir()
            (stage / "a").write_text("new")
            then()

    with pytest.raises(ZeroDivisionError):
        save(lambda: 1 / 0)
    assert contents(tmp_path) == before
    save(lambda: None)
    assert contents(tmp_path) == {"a": "new", "notes": "old"}
