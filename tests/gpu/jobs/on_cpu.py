"""The rehearsal's stand-in for on_cuda.py. It counts real tensors, and fails in the words of torch and NCCL."""

import os
import sys
import tempfile
import time
import weakref
from contextlib import contextmanager
from pathlib import Path

import nccl_stand_in
import torch
from sizes import REHEARSED_MIB, SHRINK
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

NAME = "cpu"
BACKEND = "gloo"

MIB = 1 << 20
TOTAL = REHEARSED_MIB * MIB
CONTEXT = 400 * MIB
NCCL_BUFFER = 9637888
GPUS = Path(os.environ["NVML_STAND_IN"])

if "RANK" in os.environ:
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it takes minutes to compile


def abilities():
    return {"nccl": [2, 30, 7], "has_bf16": True}


def in_gib(size):
    return f"{size / (1 << 30):.2f} GiB" if size > 1 << 30 else f"{size / MIB:.2f} MiB"


def neighbour():
    used, *_, pid = map(int, GPUS.read_text().split()[:6])
    return used * MIB, pid


class Allocator(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.allowed, self.room, self.used, self.peak, self.storages = None, TOTAL, 0, 0, set()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        try:
            result = operation(*arguments, **options or {})
        except IndexError:
            print(
                "/pytorch/aten/src/ATen/native/cuda/Indexing.cu:1500: indexSelectLargeIndex: block: [4,0,0], "
                "thread: [0,0,0] Assertion `srcIndex < srcSelectDimSize` failed.",
                file=sys.stderr,
            )
            raise torch.AcceleratorError("CUDA error: device-side assert triggered") from None
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
                self.count(tensor.untyped_storage())
        return result

    def count(self, storage):
        if id(storage) in self.storages:
            return
        size = storage.nbytes()
        if (self.used + size) * SHRINK**2 > self.room:
            raise torch.OutOfMemoryError(self.message(size * SHRINK**2, self.used * SHRINK**2))
        self.storages.add(id(storage))
        self.used += size
        self.peak = max(self.peak, self.used)
        weakref.finalize(storage, self.release, id(storage), size)

    def release(self, key, size):
        self.storages.remove(key)
        self.used -= size

    def message(self, wanted, used):
        held, pid = neighbour()
        return (
            f"CUDA out of memory. Tried to allocate {in_gib(wanted)}. GPU 0 has a total capacity of {in_gib(TOTAL)} "
            f"of which {in_gib(free() - used)} is free. "
            + (f"Process {pid} has {in_gib(held)} memory in use. " if pid else "")
            + f"Including non-PyTorch memory, this process has {in_gib(used + CONTEXT)} memory in use. "
            + (f"{in_gib(self.allowed)} allowed; " if self.allowed else "")
            + f"Of the allocated memory {in_gib(used)} is allocated by PyTorch, and 0 bytes is reserved by PyTorch but "
            "unallocated."
        )


ALLOCATOR = Allocator()


@contextmanager
def memory(allowed):
    ALLOCATOR.allowed, ALLOCATOR.room = allowed, allowed or free()
    try:
        with ALLOCATOR:
            yield
    except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
        drop_own_frames(error.__traceback__)
        raise


def drop_own_frames(traceback):
    """A real allocator is C++, so the traceback ends at the operation that asked."""
    while following := traceback.tb_next:
        if following.tb_frame.f_code.co_filename.endswith(("torch/_compile.py", __file__)):
            traceback.tb_next = None
            return
        traceback = following


def peak():
    return {"allocated": ALLOCATOR.peak}


def free():
    return TOTAL - neighbour()[0] - CONTEXT


def take(size):
    _, *others = GPUS.read_text().splitlines(keepends=True)
    first = f"{(size + CONTEXT) // MIB} {REHEARSED_MIB} 98 61 250 {os.getpid()} limit:300\n"
    GPUS.with_suffix(".part").write_text("".join([first, *others]))
    GPUS.with_suffix(".part").replace(GPUS)


def work():
    time.sleep(0.1)


class Trace:
    def write(self, path):
        Path(path).write_bytes(torch._C._distributed_c10d._dump_fr_trace())


def join():
    """It does what NCCL would: take a buffer in /dev/shm, answer on the RAS port, and dump when it is asked."""
    take_nccl_buffer()
    Path(f"pid-{os.environ['RANK']}").write_text(str(os.getpid()))
    if "TORCH_NCCL_DEBUG_INFO_PIPE_FILE" in os.environ:
        nccl_stand_in.dump_when_asked(Trace())
    if os.environ["NCCL_RAS_ENABLE"] == "1" and os.environ["RANK"] == "0":
        nccl_stand_in.Ras(rank_1_is_behind, port=int(os.environ["NCCL_RAS_ADDR"].split(":")[1]))


def rank_1_is_behind():
    return [[nccl_stand_in.rank(rank, int(Path(f"pid-{rank}").read_text()), AllReduce=7 - rank) for rank in (0, 1)]]


def take_nccl_buffer():
    with tempfile.NamedTemporaryFile(dir="/dev/shm", prefix="nccl-") as file:
        try:
            os.posix_fallocate(file.fileno(), 0, NCCL_BUFFER)
        except OSError as error:
            raise torch.distributed.DistBackendError(
                "NCCL error in: /pytorch/torch/csrc/distributed/c10d/NCCLUtils.cpp:94, unhandled system error (run "
                "with NCCL_DEBUG=INFO for details), NCCL version 2.30.7\nncclSystemError: System call (e.g. socket, "
                "malloc) or external library call failed or device error.\nLast error:\nError while creating shared "
                f"memory segment {file.name} (size {NCCL_BUFFER}), error: {error.strerror} ({error.errno})"
            ) from None
