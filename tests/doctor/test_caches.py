"""The checks of the caches in which a job can hang."""

import shlex

from dstui.doctor import caches
from dstui.doctor.plan import make_plan
from dstui.probes import triton_cache
from tests.support.hangs import old_lock


def test_a_stale_lock_is_warned_about_unless_it_is_held(tmp_path, monkeypatch):
    lock = old_lock(tmp_path / "my ops" / "adam")
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(lock.parents[1]))
    plan = make_plan(["bash", "run.sh"], (), None)
    outcome = caches.op_locks(plan)
    assert (outcome.status, shlex.split(outcome.fixes[0].command)) == ("warn", ["rm", str(lock)])
    assert f"{lock}, 3.0 h old" in outcome.detail
    with lock.open():
        assert caches.op_locks(plan).status == "ok"


def test_tritons_cache_on_nfs_is_warned_about_until_it_is_moved(monkeypatch):
    monkeypatch.setattr(triton_cache, "mount_type", lambda path, _: "nfs4" if path.startswith("/net/") else "ext4")
    monkeypatch.setenv("TRITON_CACHE_DIR", "/net/cache")
    monkeypatch.delenv("DS_ACCELERATOR", raising=False)
    outcome = caches.triton_cache(make_plan(["bash", "run.sh"], (), None))
    assert (outcome.status, "/net/cache" in outcome.detail) == ("warn", True)
    assert caches.triton_cache(make_plan(["env", *shlex.split(outcome.fixes[0].command)], (), None)).status == "ok"
