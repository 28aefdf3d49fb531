"""Start a job under a watcher that is quick to notice a hang, and read what it sends."""

import json
import os
import shutil

from tests.support.harness import DSTUI, JOBS, wait_for
from tests.support.launchers import torchrun

ZERO_3 = {"stage": 3, "stage3_param_persistence_threshold": 0, "stage3_max_reuse_distance": 0}
SMALL_BUCKETS = {"reduce_bucket_size": 1000, "stage3_prefetch_bucket_size": 0}


def watched(lab, command, seconds=2):
    options = ["--hang-after", str(seconds), "--notify", "cat > .$$; mv .$$ message-$$"]
    return lab.spawn([DSTUI, "--run-dir", str(lab.run_dir), *options, "--", *command])


def real_job(lab, way):
    shutil.copy(JOBS / "hanging.py", lab.folder)
    config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": ZERO_3 | SMALL_BUCKETS}
    lab.write("ds.json", json.dumps(config))
    return torchrun(2, "hanging.py", way, "--deepspeed_config", "ds.json")


def messages(lab):
    return [json.loads(path.read_text()) for path in sorted(lab.folder.glob("message-*"))]


def told(lab, words, seconds=120):
    """It waits for the first notification that has these words."""
    return wait_for(
        lambda: next((one for one in messages(lab) if words in one["text"]), None),
        seconds,
        lambda: "\n".join([*(one["text"] for one in messages(lab)), lab.attempt().recorder_log.read_text()]),
    )


def old_lock(folder, hours=3):
    folder.mkdir(parents=True, exist_ok=True)
    lock = folder / "lock"
    lock.touch()
    then = lock.stat().st_mtime - hours * 3600
    os.utime(lock, (then, then))
    return lock
