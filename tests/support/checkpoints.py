"""Checkpoints in the layout and the file formats of the real ones, written without torch."""

import json
import os
import pickle
import zipfile
from pathlib import Path


def torch_file(path, state=None, hole=0):
    """`hole` makes it a sparse file that is so much longer."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(state or {}, protocol=2))
        archive.writestr("archive/data/0", bytes(64))
        archive.start_dir += hole
    return Path(path)


def safetensors_file(path, size=64):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    header = json.dumps({"weight": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    Path(path).write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, 8 + len(header) + size)


def loss_at(step, seed=0):
    return 6 / (1 + step / 10) + seed


def deepspeed(folder, step, ranks=2, hole=0, states_ranks=True):
    tag = Path(folder, f"global_step{step}")
    state = {"optimizer": None, "param_shapes": [], "lr_scheduler": None, "global_steps": step}
    torch_file(tag / "mp_rank_00_model_states.pt", state | ({"dp_world_size": ranks} if states_ranks else {}))
    for rank in range(ranks):
        torch_file(tag / f"zero_pp_rank_{rank}_mp_rank_00_optim_states.pt", hole=hole)
    Path(folder, "latest").write_text(tag.name)
    return tag


def trainer(output, step, total=100, ranks=2, seed=0, zero=True, hole=0):
    folder = Path(output, f"checkpoint-{step}")
    safetensors_file(folder / "model.safetensors")
    torch_file(folder / "training_args.bin")
    if zero:
        deepspeed(folder, step, ranks, hole)
    else:
        torch_file(folder / "optimizer.pt")
    for rank in range(ranks):
        torch_file(folder / (f"rng_state_{rank}.pth" if ranks > 1 else "rng_state.pth"))
    torch_file(folder / "scheduler.pt")
    history = [{"step": logged, "loss": loss_at(logged, seed)} for logged in range(1, step + 1)]
    state = {"global_step": step, "max_steps": total, "train_batch_size": 4, "log_history": history}
    (folder / "trainer_state.json").write_text(json.dumps(state, indent=2))
    return folder


def distributed(folder, keys=("model", "optimizer"), ranks=2):
    names = [torch_file(Path(folder, f"__{rank}_0.distcp")).name for rank in range(ranks)]
    Path(folder, ".metadata").write_bytes(pickle.dumps([keys, names]))


def megatron(output, step, is_distributed=False, **arguments):
    folder = Path(output, f"iter_{step:07d}")
    arguments = {"tensor_model_parallel_size": 2, "pipeline_model_parallel_size": 2} | arguments
    if is_distributed:
        torch_file(folder / "common.pt", arguments)
        distributed(folder)
        (folder / "metadata.json").write_text('{"sharded_backend": "torch_dist"}')
    for part in () if is_distributed else ("00_000", "00_001", "01_000", "01_001"):
        torch_file(folder / f"mp_rank_{part}/model_optim_rng.pt", arguments)
        if arguments.get("use_distributed_optimizer"):
            torch_file(folder / f"mp_rank_{part}/distrib_optim.pt")
    Path(output, "latest_checkpointed_iteration.txt").write_text(str(step))
    return folder


def cut(path, lost=1):
    os.truncate(path, max(0, os.path.getsize(path) - lost))


def shift(path, seconds):
    """It moves the times of all that is at and below the path."""
    for one in (Path(path), *Path(path).rglob("*")):
        time = one.stat().st_mtime + seconds
        os.utime(one, (time, time))


def trainer_lines(first, last, total=100, seed=0):
    bars = (f"\r  1%|#| {step}/{total} [00:01<00:09, 9.00it/s]" for step in range(first, last + 1))
    losses = (f"{{'loss': '{loss_at(step, seed):.4g}', 'epoch': '0.1'}}" for step in range(first, last + 1))
    return "".join(f"{bar}\n{loss}\n" for bar, loss in zip(bars, losses, strict=True))
