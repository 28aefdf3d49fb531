import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.gpu.cards import Refusal, choose, nvidia_smi, objection, read_cards
from tests.gpu.jobs.sizes import REHEARSED_MIB
from tests.gpu.machine import JOBS, Machine, Trial
from tests.support.harness import ROOT, wait_for

KEPT = pytest.StashKey()
NO_GPU_RESULT = "REHEARSAL on a CPU with stand-ins: this is no GPU result"
# What a shell inside another job, or its owner's habits, would change in these jobs. NCCL_P2P_* may be needed.
_INHERITED = re.compile(
    r"(?:SLURM|PMIX?|OMPI|TORCHELASTIC|TORCH_NCCL|TORCH_FR|ACCELERATE|MASTER|NCCL(?!_P2P))_"
    r"|PYTORCH_\w*(?:ALLOC_CONF|CACHING)|(?:LOCAL_)?(?:RANK|WORLD_SIZE)$|DS_ACCELERATOR$|CUDA_LAUNCH_BLOCKING$"
)
_VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_DEBUG": "WARN",
    "NCCL_RAS_ENABLE": "0",  # its default port is shared with the user's other jobs
    "TORCH_DISABLE_NATIVE_JIT": "1",  # Triton's kernels need a C compiler and Python's headers
}


def pytest_addoption(parser):
    parser.addoption("--jobs-python", default=".venv-gpu/bin/python", help="the Python that has torch")
    parser.addoption("--rehearsal", action="store_true", help="run on a CPU, with stand-ins for the GPU")
    parser.addoption("--keep-in", default=ROOT / "gpu-recordings", type=Path, help="the folder for the recordings")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*packages, gpus=1): what a GPU test takes besides torch and one GPU")


def pytest_terminal_summary(terminalreporter, config):
    if folder := config.stash.get(KEPT, None):
        terminalreporter.section(NO_GPU_RESULT if config.option.rehearsal else "measured")
        for path in sorted(folder.glob("*/figures.json")):
            for name, figure in json.loads(path.read_text()).items():
                terminalreporter.line(f"{path.parent.name}: {name}: {figure}")
        terminalreporter.line(f"The recordings are in {folder}")


def stand_ins(request):
    """It returns the variables that put the stand-ins for NVML and nvidia-smi in the driver's place."""
    folder = request.getfixturevalue("tmp_path_factory").mktemp("stand-ins")
    program = folder / "nvidia-smi"
    program.write_text(f"#!{sys.executable}\n{(JOBS / 'rehearsed_smi.py').read_text()}")
    program.chmod(0o755)
    variables = {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": str(request.getfixturevalue("nvml_library")),
        "NVML_STAND_IN": str(folder / "gpus"),
        "CUDA_VISIBLE_DEVICES": "0,1",
        "DS_ACCELERATOR": "cpu",
    }
    empty_the_stand_in(variables)
    return variables


def empty_the_stand_in(environment):
    Path(environment["NVML_STAND_IN"]).write_text(f"0 {REHEARSED_MIB} 0 30 60 0 limit:300\n" * 2)


def copy_jobs(folder, is_rehearsal):
    shutil.copytree(JOBS, folder, dirs_exist_ok=True)
    shutil.copy(JOBS / ("on_cpu.py" if is_rehearsal else "on_cuda.py"), folder / "device.py")
    shutil.copy(ROOT / "tests" / "support" / "nccl_stand_in.py", folder)


def software_of(python, environment, folder):
    done = subprocess.run([python, "versions.py"], cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise Refusal(
            f"{python} cannot compute on the GPU:\n{done.stderr[-1500:]}\n"
            "Name a Python whose torch suits this driver and GPU: make test-gpu GPU_PYTHON=/path/to/python"
        )
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="session")
def machine(request, tmp_path_factory):
    options = request.config.option
    environment = {name: value for name, value in os.environ.items() if not _INHERITED.match(name)} | _VARIABLES
    if options.rehearsal:
        environment |= stand_ins(request)
    folder = tmp_path_factory.mktemp("versions")
    copy_jobs(folder, options.rehearsal)
    try:
        cards = choose(read_cards(environment), environment)
        if not (found := shutil.which(os.path.expanduser(options.jobs_python))):
            raise Refusal(f"there is no program {options.jobs_python}")
        python = os.path.abspath(found)  # resolving the link would leave its virtual environment
        software = software_of(python, environment | {"CUDA_VISIBLE_DEVICES": cards[0]["uuid"]}, folder)
    except Refusal as refusal:
        pytest.exit(f"The GPU tests cannot run: {refusal}", returncode=1)
    return Machine(python, environment, cards, software, options.rehearsal)


@pytest.fixture(scope="session")
def recordings(request, machine):
    name = "rehearsal" if machine.is_rehearsal else plain_name(machine.cards[0]["name"])
    folder = request.config.option.keep_in / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    folder.mkdir(parents=True)
    facts = {"rehearsal": machine.is_rehearsal, "cards": machine.cards, "software": machine.software}
    (folder / "machine.json").write_text(json.dumps(facts, indent=2))
    (folder / "nvidia-smi.txt").write_text(nvidia_smi(machine.environment))
    request.config.stash[KEPT] = folder
    return folder


def plain_name(text):
    return "-".join(re.findall("[a-z0-9]+", text.lower()))


def wait_until_free(machine, count):
    """The last test's memory takes a moment to come back. Somebody else's job ends the tests."""
    uuids = [card["uuid"] for card in machine.cards[:count]]

    def objections():
        cards = [card for card in read_cards(machine.environment) if card["uuid"] in uuids]
        return "; ".join(f"GPU {card['index']} {objection(card)}" for card in cards if objection(card))

    try:
        wait_for(lambda: not objections(), 20, objections)
    except AssertionError as error:
        pytest.exit(f"Waiting for a free GPU {error}", returncode=1)


@pytest.fixture
def trial(request, machine, recordings, lab):
    needs = request.node.get_closest_marker("needs") or pytest.mark.needs()
    count = needs.kwargs.get("gpus", 1)
    if len(machine.cards) < count:
        pytest.skip(f"needs {count} free GPUs")
    if missing := [name for name in needs.args if not machine.software[name]]:
        pytest.fail(f"needs {' and '.join(missing)} in {machine.python}", pytrace=False)
    if machine.is_rehearsal:
        empty_the_stand_in(machine.environment)
    wait_until_free(machine, count)
    private = {name: lab.env[name] for name in ("XDG_STATE_HOME", "XDG_CONFIG_HOME")}
    lab.env = machine.environment | private | {"TRITON_CACHE_DIR": str(lab.folder / "triton")}
    copy_jobs(lab.folder, machine.is_rehearsal)
    made = Trial(machine, lab)
    made.use(1)
    yield made
    lab.close()
    made.keep(recordings / plain_name(request.node.name.removeprefix("test_")))
