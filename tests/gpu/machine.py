"""This module starts the GPU tests' jobs, and keeps what they leave. A rehearsal differs only in what it is given."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.gpu.cards import nvidia_smi, read_cards
from tests.gpu.jobs.sizes import SHRINK
from tests.support import gpu_recordings
from tests.support.harness import wait_for
from tests.support.launchers import free_port

JOBS = Path(__file__).with_name("jobs")
GIB = 1 << 30
_KEPT = ("run", "model", "train.py", "ds.json", "expected.json", "figures.json", "nvidia-smi.txt")


@dataclass
class Machine:
    python: str
    environment: dict
    cards: list
    software: dict
    is_rehearsal: bool


class Trial:
    """A trial is one test's jobs, in its lab."""

    def __init__(self, machine, lab):
        self.machine, self.lab = machine, lab
        self.figures = {}

    def use(self, count):
        self.lab.env["CUDA_VISIBLE_DEVICES"] = ",".join(card["uuid"] for card in self.machine.cards[:count])

    def card(self):
        """It returns what nvidia-smi says of the first GPU now."""
        return next(card for card in read_cards(self.lab.env) if card["uuid"] == self.machine.cards[0]["uuid"])

    def keep_nvidia_smi(self):
        self.lab.write("nvidia-smi.txt", nvidia_smi(self.lab.env))

    def python(self, *arguments):
        return [self.machine.python, *arguments]

    def torchrun(self, ranks):
        self.use(ranks)
        address = ["--master_addr", "127.0.0.1", "--master_port", free_port()]
        return ["-m", "torch.distributed.run", "--nproc_per_node", str(ranks), *address]

    def trainer(self, *, layers, vocabulary, batch, length=1024):
        """It writes the config of a Llama with 12.8M parameters a layer, and returns the script with its arguments."""
        shrink = SHRINK if self.machine.is_rehearsal else 1
        config = {
            "model_type": "llama",
            "dtype": "float32",
            "hidden_size": 1024 // shrink,
            "intermediate_size": 2816 // shrink,
            "num_attention_heads": 16 // shrink,
            "num_key_value_heads": 16 // shrink,
            "num_hidden_layers": layers,
            "vocab_size": vocabulary // shrink,
            "tie_word_embeddings": False,
            "use_cache": False,
        }
        self.lab.write("model/config.json", json.dumps(config))
        # On a machine with several RTX 40 cards, accelerate refuses to start even one process without this.
        self.lab.env["NCCL_P2P_DISABLE"] = "1"
        arguments = (
            f"train.py --model_name_or_path model --max_seq_length {length // shrink} "
            f"--per_device_train_batch_size {batch} --gradient_accumulation_steps 2 --optim adamw_torch_fused "
            "--max_steps 3 --logging_steps 1 --save_strategy no --report_to none --output_dir out"
        )
        return arguments.split() + ["--use_cpu"] * self.machine.is_rehearsal

    def run(self, arguments, *options, before=()):
        """It runs the jobs' Python under dstui. pytest shows the output if the test fails."""
        done = self.lab.dstui("--run-dir", self.lab.run_dir, *options, "--", *before, *self.python(*arguments))
        print(done.stdout[-8000:], done.stderr[-8000:])
        return done

    def wait_until_holding(self, job):
        """The job runs hold.py."""
        wait_for(lambda: self.lab.read("holding") or job.poll() is not None, 120)
        assert self.lab.read("holding"), job.output.read_text()

    def expect(self, **expected):
        """The expectation is stored before it is checked, so that a wrong answer can be replayed too."""
        self.lab.write("expected.json", json.dumps(expected | {"rehearsal": self.machine.is_rehearsal}, indent=2))
        gpu_recordings.check(self.lab)

    def keep(self, folder):
        if self.figures:
            self.lab.write("figures.json", json.dumps(self.figures, indent=2))
        folder.mkdir()
        for path in (self.lab.folder / name for name in _KEPT):
            if path.exists():
                (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
