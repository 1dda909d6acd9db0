import socket
from pathlib import Path

import pytest

from tabfit.files import finished, replacing


def write(text, fail=False):
    with replacing(Path("model")) as draft:
        draft.mkdir()
        (draft / "weights").write_text(text)
        if fail:
            raise OSError("No space left on device")


def test_a_failed_write_keeps_the_last_whole_version():
    write("first")
    with pytest.raises(OSError, match="No space"):
        write("second", fail=True)
    assert [path.name for path in Path().iterdir()] == ["model"]
    assert Path("model/weights").read_text() == "first"


def test_a_kill_between_the_two_renames_loses_nothing():
    write("first")
    Path("model").rename(".model.previous")
    assert (finished(Path("model")) / "weights").read_text() == "first"
    write("second")
    assert [path.name for path in Path().iterdir()] == ["model"]


def test_a_dead_process_leaves_no_draft_for_long():
    Path(f".model.{socket.gethostname()}-999999999.draft").mkdir()
    write("first")
    assert [path.name for path in Path().iterdir()] == ["model"]
