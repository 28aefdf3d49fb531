import subprocess
from pathlib import Path

import pytest

from dstui.checkpoints.judge import judge
from dstui.checkpoints.search import checkpoints_in
from tests.frameworks.catalog import ENVIRONMENTS, ON_CPU
from tests.support.checkpoints import cut

TORCHRUN = ENVIRONMENTS / "trl/bin/torchrun"


@pytest.mark.skipif(not TORCHRUN.exists(), reason="needs .venv-frameworks/trl")
def test_the_checkpoints_of_lightning(lab):
    writer = Path(__file__).parents[1] / "checkpoints/write_real.py"
    command = [TORCHRUN, "--standalone", "--local_addr", "127.0.0.1", "--nproc_per_node", "2", writer, "lightning"]
    subprocess.run(command, cwd=lab.folder, env=lab.env | ON_CPU, check=True, timeout=200)
    found = {Path(one.path).name: one for one in checkpoints_in(str(lab.folder))}
    states = {name: (one.state, one.step) for name, one in found.items()}
    assert states == {
        "epoch=0-step=3.ckpt": ("whole", 3),
        "last.ckpt": ("whole", 3),
        "weights.ckpt": ("weights_only", 3),
    }
    cut(found["last.ckpt"].path)
    assert judge(found["last.ckpt"].path).problem == "last.ckpt is cut short"
