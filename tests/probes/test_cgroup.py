"""A machine has one cgroup layout, so the others are laid out as files."""

from dstui.probes.cgroup import Cgroup, Limit, cgroup_of


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text.replace("ROOT", str(root)))
    return cgroup_of(7, proc=str(root / "proc"))


def test_v2_takes_the_lowest_ancestors_limit_and_leaves_out_the_page_cache(tmp_path):
    cgroup = lay_out(
        tmp_path,
        {
            "proc/7/cgroup": "0::/job/step/task\n",
            "proc/self/mountinfo": "30 25 0:26 / ROOT/cg rw shared:4 - cgroup2 cgroup2 rw\n",
            "cg/job/memory.max": "1000\n",
            "cg/job/memory.current": "900\n",
            "cg/job/memory.stat": "shmem 50\ninactive_file 200\nactive_file 100\n",
            "cg/job/step/memory.max": "5000\n",
            "cg/job/step/task/memory.max": "max\n",
            "cg/job/step/task/memory.events": "oom 3\noom_kill 2\n",
        },
    )
    assert cgroup.limit() == Limit(str(tmp_path / "cg/job"), 1000)
    assert (cgroup.used(cgroup.limit().folder), cgroup.oom_kills()) == (600, 2)


def test_v1_wins_on_a_hybrid_host_and_sees_a_hidden_ancestors_limit(tmp_path):
    cgroup = lay_out(
        tmp_path,
        {
            "proc/7/cgroup": "4:memory:/docker/abc\n0::/\n",
            "proc/self/mountinfo": (
                "30 25 0:26 / ROOT/unified rw - cgroup2 cgroup2 rw\n"
                "31 25 0:27 /docker/abc ROOT/memory rw - cgroup cgroup rw,memory\n"
            ),
            "memory/memory.limit_in_bytes": "9223372036854771712\n",
            "memory/memory.stat": "hierarchical_memory_limit 4096\n",
        },
    )
    assert (cgroup.version, cgroup.limit().bytes, cgroup.oom_kills()) == (1, 4096, None)


def test_the_lowest_cpu_quota_of_v2_binds(tmp_path):
    (inner := tmp_path / "pod" / "container").mkdir(parents=True)
    (inner / "cpu.max").write_text("max 100000\n")
    (inner.parent / "cpu.max").write_text("250000 100000\n")
    (inner.parent / "cpu.stat").write_text("usage_usec 9\nnr_periods 40\nnr_throttled 30\n")
    quota = Cgroup(str(inner), str(tmp_path), 2).quota()
    assert (quota.cores, quota.periods()) == (2.5, (40, 30))


def test_v2_is_bound_by_memory_high_and_leaves_out_reclaimable_slab(tmp_path):
    files = {"memory.max": "8000\n", "memory.high": "7500\n", "memory.current": "7000\n"}
    for name, text in (files | {"memory.stat": "slab_reclaimable 5000\nslab_unreclaimable 100\n"}).items():
        (tmp_path / name).write_text(text)
    cgroup = Cgroup(str(tmp_path), str(tmp_path), 2)
    assert (cgroup.limit(), cgroup.hard_limit().bytes) == (Limit(str(tmp_path), 7500, is_soft=True), 8000)
    assert cgroup.used(str(tmp_path)) == 2000


def test_an_oom_group_counts_only_up_to_the_cgroup_that_is_full(tmp_path):
    (inner := tmp_path / "pod" / "job").mkdir(parents=True)
    (inner / "memory.oom.group").write_text("0\n")
    (inner.parent / "memory.oom.group").write_text("1\n")
    cgroup = Cgroup(str(inner), str(tmp_path), 2)
    assert cgroup.oom_group(Limit(str(inner), 1)) is None
    assert cgroup.oom_group(Limit(str(tmp_path), 1)) == cgroup.oom_group(None) == str(inner.parent)


def test_another_mount_may_have_any_name(tmp_path):
    mounts = "29 25 0:50 / /mnt/data\r rw - tmpfs tmpfs rw\n30 25 0:26 / ROOT/cg rw - cgroup2 cgroup2 rw\n"
    cgroup = lay_out(tmp_path, {"proc/7/cgroup": "0::/\n", "proc/self/mountinfo": mounts, "cg/memory.max": "1000\n"})
    assert cgroup.limit().bytes == 1000
