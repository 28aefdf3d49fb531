"""A real Trainer job on a tiny model whose losses are the same in every run.

The file `fault` makes one rank fail once. It holds RANK and one of:
    kill 13                SIGKILL after that step
    hang 13
    before 20 NAME         SIGKILL when it opens a file of that checkpoint with NAME in its name
    half 20 NAME           SIGKILL when half of that file is written
With a micro batch above $FITS, it reports a CUDA out-of-memory error from step $FITS_FROM on.
"""

import os
import signal
import sys
import time
from pathlib import Path

import torch
from transformers import (
    HfArgumentParser,
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainerCallback,
    TrainerState,
    TrainingArguments,
    set_seed,
)

FAULT = Path("fault")
rank, kind, step, name = [*(FAULT.read_text().split() if FAULT.exists() else []), "", "", "", ""][:4]
if rank != os.environ.get("RANK", "0"):
    kind = ""


def die():
    FAULT.unlink()
    os.kill(os.getpid(), signal.SIGKILL)


def is_the_file(path):
    return f"checkpoint-{step}/" in str(path) and name in os.path.basename(str(path))


def cut_short(save):
    def saving(what, path, *rest, **named):
        if kind == "before" and is_the_file(path):
            die()
        save(what, path, *rest, **named)
        if kind == "half" and is_the_file(path):
            os.truncate(path, os.path.getsize(path) // 2)
            die()

    return saving


def on_open(event, arguments):
    if kind == "before" and event == "open" and is_the_file(arguments[0]):
        die()


class Faults(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        too_large = trainer._train_batch_size > int(os.environ.get("FITS", 1000))
        if too_large and state.global_step >= int(os.environ.get("FITS_FROM", 0)):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        if str(state.global_step) == step and kind == "kill":
            die()
        if str(state.global_step) == step and kind == "hang":
            FAULT.unlink()
            time.sleep(600)


if "deepspeed" in " ".join(sys.argv):
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it takes minutes to compile
sys.addaudithook(on_open)
torch.save = cut_short(torch.save)
TrainerState.save_to_json = cut_short(TrainerState.save_to_json)

(args,) = HfArgumentParser([TrainingArguments]).parse_args_into_dataclasses()
set_seed(0)
tokens = [{"input_ids": row, "labels": row} for row in torch.randint(64, (96, 16))]
shape = LlamaConfig(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2, vocab_size=64)
trainer = Trainer(LlamaForCausalLM(shape), args, train_dataset=tokens, callbacks=[Faults()])
trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
