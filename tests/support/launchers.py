"""Commands for the real launchers in .venv-jobs."""

import socket

from tests.support.harness import ROOT

BIN = ROOT / ".venv-jobs" / "bin"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def deepspeed(ranks, *script, port=None):
    return ["deepspeed", "--num_gpus", str(ranks), "--master_port", port or free_port(), *script]


def torchrun(ranks, *script):
    return ["torchrun", "--nproc_per_node", str(ranks), "--master_port", free_port(), *script]
