"""Run a command as root in an emulated machine. It sees this one's files read-only, and has no network."""

import lzma
import shlex
import shutil
import subprocess

from tests.support.harness import ROOT

UNPACKED = ROOT / ".vm"
# In the order of their dependencies. A kernel may have some built in.
MODULES = (
    "virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci netfs fscache 9pnet 9pnet_virtio 9p"
)
INIT = """#!/busybox sh
for module in {modules}; do /busybox insmod /$module.ko; done
/busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 root /root
/busybox mount -t 9p -o trans=virtio,msize=512000 results /root/mnt
/busybox mount -t proc proc /root/proc
/busybox mount -t sysfs sysfs /root/sys
/busybox mount -t cgroup2 cgroup2 /root/sys/fs/cgroup
/busybox mount -t devtmpfs dev /root/dev
/busybox mkdir /root/dev/shm
/busybox mount -t tmpfs shm /root/dev/shm
/busybox mount -t tmpfs run /root/run
PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run TMPDIR=/run /busybox chroot /root {command}
/busybox poweroff -f
"""


def run_in_a_machine(command, results, seconds):
    """`results` is writable there, as /mnt. It returns what the console showed."""
    shares = []
    for tag, path, mode in (("root", "/", ",readonly=on"), ("results", results, "")):
        shares += ["-virtfs", f"local,path={path},mount_tag={tag},security_model=none,multidevs=remap{mode}"]
    machine = ["qemu-system-x86_64", "-accel", "tcg", "-m", "1024", "-nodefaults", "-nic", "none", "-no-reboot"]
    machine += ["-display", "none", "-serial", f"file:{results}/console", *shares]
    machine += ["-kernel", max(UNPACKED.glob("boot/vmlinuz-*")), "-initrd", _initial_files(command, results)]
    machine += ["-append", "console=ttyS0 loglevel=3 panic=-1 mitigations=off cryptomgr.notests"]
    subprocess.run(machine, stdin=subprocess.DEVNULL, check=True, timeout=seconds)
    return (results / "console").read_text(errors="replace")


def _initial_files(command, results):
    folder = results / "initial"
    (folder / "root").mkdir(parents=True)
    busybox = shutil.copy(next(UNPACKED.glob("**/bin/busybox")), folder)
    files = {path.name.partition(".")[0]: path for path in UNPACKED.rglob("*.ko*")}
    modules = [name for name in MODULES.split() if name in files]
    for name in modules:
        data = files[name].read_bytes()
        (folder / f"{name}.ko").write_bytes(lzma.decompress(data) if files[name].suffix == ".xz" else data)
    (folder / "init").write_text(INIT.format(modules=" ".join(modules), command=shlex.join(map(str, command))))
    (folder / "init").chmod(0o755)
    names = "\n".join(path.name for path in folder.iterdir()).encode()
    with (results / "initrd").open("wb") as archive:
        subprocess.run([busybox, "cpio", "-o", "-H", "newc"], input=names, stdout=archive, cwd=folder, check=True)
    return results / "initrd"
