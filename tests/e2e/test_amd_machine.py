"""The commands find AMD's GPUs at the kernel's own paths, over which a tree is mounted."""

import pytest

from tests.support.amd import GIB, Machine
from tests.support.harness import sh

pytestmark = pytest.mark.slow


def test_a_job_is_recorded_and_advised_as_amds(lab):
    machine = Machine(lab.folder / "root")
    machine.card(1, 0x20, "mi300x", used=150 * GIB)
    # The message does not show the vendor. The job ends once a sample has.
    wait = "for i in $(seq 300); do grep -qs MI300X run/hosts/*/*/events.jsonl && break; sleep 0.1; done"
    lab.write("job.sh", f"{wait}; echo 'RuntimeError: CUDA error: an illegal memory access was encountered'; exit 1")
    said = lab.run(sh("sh job.sh"), before=machine.mounted())
    sample = lab.recording().samples[-1]
    assert (sample.gpu_vendor, [gpu.used for gpu in sample.gpus]) == ("amd", [150 * GIB])
    assert "AMD_SERIALIZE_KERNEL=3" in said.stdout + said.stderr
    assert "CUDA_LAUNCH_BLOCKING" not in said.stdout + said.stderr
