import compileall
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from dstui.probes.cgroup import cgroup_of
from tests.support.cluster import Cluster
from tests.support.harness import JOBS, ROOT, Lab, wait_for
from tests.support.launchers import BIN
from tests.support.slurm import slurm  # noqa: F401  a fixture
from tests.support.terminal import Terminal


def pytest_addoption(parser):
    parser.addoption("--require-torch", action="store_true", help="fail, not skip, when .venv-jobs is missing")


def pytest_configure(config):
    # Under PYTHONDONTWRITEBYTECODE each of the tests' many processes would compile dstui anew.
    compileall.compile_dir(ROOT / "dstui", quiet=1)
    # A suite under nohup or & ignores these, and so would every dstui that a test signals.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    made = Lab(tmp_path)
    for name in ("XDG_STATE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, made.env[name])
    yield made
    made.close()


@pytest.fixture
def terminal(lab):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    made = Terminal(lab)
    yield made
    made.close()


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler, to build the stand-in for libnvidia-ml")
    folder = tmp_path_factory.mktemp("nvml")
    source = ROOT / "tests" / "support" / "nvml_stand_in.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return folder


@pytest.fixture
def gpus(lab, nvml_library):
    """Call it with one line per GPU, in the format of nvml_stand_in.c."""
    lab.env |= {"LD_LIBRARY_PATH": str(nvml_library), "NVML_STAND_IN": str(lab.folder / ".gpus")}
    lab.env.pop("CUDA_VISIBLE_DEVICES", None)
    return lambda *lines: lab.write(".gpus", "".join(f"{line}\n" for line in lines))


@pytest.fixture
def limited(lab):
    """Call it with MiB and a command, to run that in a cgroup nested below one with that limit."""
    own = cgroup_of(os.getpid())
    outer = Path(own.folder if own else "/proc", f"dstui-test-{os.getpid()}")
    limit = outer / ("memory.max" if own and own.version == 2 else "memory.limit_in_bytes")
    try:
        (outer / "inner").mkdir(parents=True)
    except OSError:
        pytest.skip("needs the right to make a child memory cgroup")

    def wrap(mib, command):
        if not limit.exists() or len(Path("/proc/swaps").read_text().splitlines()) > 1:
            pytest.skip("needs a child cgroup with the memory controller, on a machine without swap")
        limit.write_text(str(mib << 20))
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(outer / "inner" / "cgroup.procs"), *command]

    yield wrap
    lab.close()
    wait_for(lambda: not (outer / "inner" / "cgroup.procs").read_text())
    (outer / "inner").rmdir()
    outer.rmdir()


@pytest.fixture
def torch_environment(lab, request):
    if not (BIN / "deepspeed").exists():
        give_up = pytest.fail if request.config.getoption("--require-torch") else pytest.skip
        give_up("needs .venv-jobs, which `make test` installs")
    lab.env |= {"PATH": f"{BIN}:{lab.env['PATH']}", "DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
    lab.env |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    for script in ("train.py", "rank.py", "trainer.py"):
        shutil.copy(JOBS / script, lab.folder)


@pytest.fixture
def cluster(lab):
    made = Cluster(lab)
    yield made
    made.close()
