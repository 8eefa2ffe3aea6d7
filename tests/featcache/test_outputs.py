import errno
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from featcache import InputError, OutputKind, claim, partial_path, write_bytes


def read(file):
    return file.read_text() if file.is_file() and file.read_text().startswith("ours") else None


FILE = OutputKind("a note", read)
FOLDER = OutputKind("a box", lambda folder: read(folder / "note"), is_folder=True)


@pytest.mark.parametrize("kind", [FILE, FOLDER], ids=["file", "folder"])
def test_writers_take_turns_and_leave_no_lock_behind(tmp_path, kind):
    out = tmp_path / "out"

    def add_one(_):
        with claim(out, kind) as output:
            time.sleep(0.003)
            write_bytes(out / "note" if kind.is_folder else out, f"{output.earlier or 'ours'}+".encode())

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(add_one, range(24)))
    assert [file.read_text() for file in tmp_path.rglob("*") if file.is_file()] == ["ours" + 24 * "+"]


def test_what_a_killed_writer_left_goes_and_another_files_stays(tmp_path):
    dead, alive = partial_path(tmp_path / "a.csv"), partial_path(tmp_path / "b.csv")
    staging = partial_path(tmp_path / "box/staging")
    for file in (dead, alive, staging / "model"):
        write_bytes(file, b"half")
    with claim(tmp_path / "a.csv", FILE), claim(tmp_path / "box", FOLDER):
        assert (dead.exists(), staging.exists(), alive.exists()) == (False, False, True)


def test_a_full_disk_is_named_and_a_failure_leaves_no_folder(tmp_path):
    out = tmp_path / "deep/box"
    with pytest.raises(InputError, match=r"box cannot be written: No space.*Free some"), claim(out, FOLDER):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert not list(tmp_path.iterdir())


def test_another_result_needs_overwrite_and_a_strangers_file_is_never_taken(tmp_path):
    (out := tmp_path / "a").write_text("ours, old")
    with pytest.raises(InputError, match=r"holds an older note.*--overwrite"), claim(out, FILE) as output:
        output.can_reuse(lambda earlier: "an older note")
    with claim(out, FILE, overwrite=True) as output:
        assert not output.can_reuse(lambda earlier: None)
    out.write_text("mine")
    for kind, place in ((FILE, out), (FOLDER, out), (FOLDER, tmp_path), (FILE, tmp_path)):
        with pytest.raises(InputError, match="left untouched"), claim(place, kind, overwrite=True):
            pass
    assert list(tmp_path.iterdir()) == [out]
