"""This is a small real all-reduce. The job's own Python runs a copy of this file; dstui never imports it."""

import os

import torch
import torch.distributed as dist


def main() -> None:
    on_gpu = torch.cuda.is_available() and os.environ.get("DS_ACCELERATOR") != "cpu"
    if on_gpu:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    dist.init_process_group("nccl" if on_gpu else "gloo")
    ranks = dist.get_world_size()
    values = torch.ones(1 << 23, device="cuda" if on_gpu else "cpu")  # large enough to use every channel
    dist.all_reduce(values)
    if not bool((values == ranks).all()):
        raise RuntimeError("the all-reduce gave a wrong sum")
    if dist.get_rank() == 0:
        print(f"An all-reduce of 32 MiB worked, with {dist.get_backend()} and world size {ranks}.", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
