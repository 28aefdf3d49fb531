from pathlib import Path

from dstui.files import tail


def test_a_stale_stat_does_not_hide_new_lines(tmp_path, monkeypatch):
    """NFS answers a stat from its cache, and asks the server only when the file is opened."""
    path = tmp_path / "train.log"
    path.write_bytes(b"one\n")
    cached, followed = path.stat(), tail.Tail(path)
    assert followed.read() == b"one\n"
    path.write_bytes(b"one\ntwo\n")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", lambda _: cached)
        patch.setattr(tail, "_TRUSTED", 0)
        read = [followed.read(), followed.read()]
    assert read == [b"two\n", b""]
