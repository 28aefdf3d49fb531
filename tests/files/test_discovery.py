from dstui.files.discovery import find_logs


def test_discovery_takes_logs_and_leaves_data(tmp_path):
    wanted = ["a/b/training.log", "nohup.out", "train_log.txt"]
    for name in [*wanted, "config.json", "vocab.txt", "corpus.txt", "train.py", ".git/x.log", "a/broken.log"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(range(256)) if "broken" in name else b"text\n")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert [str(path.relative_to(tmp_path)) for path in find_logs([tmp_path])] == wanted
