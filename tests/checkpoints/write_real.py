"""Two ranks under torchrun write a checkpoint of each named kind below the working directory."""

import os
import sys
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch.distributed as dist


def network():
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8))


def settings(stage, **more):
    optimizer = {"type": "Adam", "params": {"lr": 0.01, "torch_adam": True}}
    return {"train_micro_batch_size_per_gpu": 4, "optimizer": optimizer, "zero_optimization": {"stage": stage}, **more}


def engine(name, stage, tag=None, model=None, **more):
    import deepspeed

    model = model or network()
    made, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=settings(stage, **more))
    for _ in range(3):
        output = made(torch.randn(4, 8, dtype=torch.bfloat16 if "bf16" in more else torch.float32))
        made.backward((output[0] if isinstance(output, tuple) else output).sum())
        made.step()
    made.save_checkpoint(name, tag)


def pipeline(name):
    import deepspeed

    model = deepspeed.pipe.PipelineModule(list(network()), num_stages=2, loss_fn=torch.nn.MSELoss())
    made, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=settings(1))
    made.save_checkpoint(name)


def experts(name):
    from deepspeed.moe.layer import MoE

    engine(name, 0, model=MoE(8, torch.nn.Linear(8, 8), num_experts=2, ep_size=2, use_rts=False))


def trainer(name, **arguments):
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    given = TrainingArguments(name, max_steps=4, save_steps=2, logging_steps=1, use_cpu=True, **arguments)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1))
    Trainer(model, given, train_dataset=[{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 64).train()
    model.save_pretrained(f"{name}-shards", max_shard_size="2KB")


def plain(name):
    import torch.distributed.checkpoint as dcp

    state = network().state_dict()
    dcp.save(state, checkpoint_id=f"{name}/step-5")
    if dist.get_rank() == 0:
        torch.save(state, f"{name}/ckpt_20.pt")
        torch.save(state, f"{name}/ckpt_21.pt", _use_new_zipfile_serialization=False)
        with suppress(KeyboardInterrupt), patch("torch.serialization._open_zipfile_writer_file.__enter__", interrupted):
            torch.save(state, f"{name}/ckpt_22.pt")


def interrupted(opener):
    """It stands for the archive, and raises at its third tensor."""

    def write_record(name, *arguments):
        if name == "data/2":
            raise KeyboardInterrupt
        opener.file_like.write_record(name, *arguments)

    return SimpleNamespace(write_record=write_record)


def accelerate(name):
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), network()
    accelerator.prepare(model, torch.optim.Adam(model.parameters()))
    accelerator.save_state(f"{name}/step_7")


def lightning(name):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = network()

        def training_step(self, batch):
            return self.model(batch).sum()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    saver = lightning.pytorch.callbacks.ModelCheckpoint(save_last=True)
    made = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=1, default_root_dir=name, callbacks=[saver])
    made.fit(Module(), torch.utils.data.DataLoader(torch.randn(24, 8), 4))
    made.save_checkpoint(f"{name}/weights.ckpt", weights_only=True)


OWN_SCHEDULER = {"scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": "auto"}}}
FOR_THE_TRAINER = {
    "train_micro_batch_size_per_gpu": "auto",
    "optimizer": {"type": "Adam", "params": {"torch_adam": True}},
}
WRITERS = {
    "plain": plain,
    "accelerate": accelerate,
    "lightning": lightning,
    "trainer": trainer,
    "trainer_weights": lambda name: trainer(name, save_only_model=True),
    "zero0": lambda name: engine(name, 0),
    "zero1": lambda name: engine(name, 1, tag="best"),
    "zero2": lambda name: engine(name, 2, bf16={"enabled": True}),
    "zero3": lambda name: engine(name, 3),
    "trainer_zero2": lambda name: trainer(name, deepspeed=settings(2) | FOR_THE_TRAINER),
    "trainer_scheduled": lambda name: trainer(name, deepspeed=settings(2) | FOR_THE_TRAINER | OWN_SCHEDULER),
    "experts": experts,
    "pipeline": pipeline,
}

if __name__ == "__main__":
    dist.init_process_group("gloo")
    for kind in sys.argv[1:]:
        WRITERS[kind](kind)
    dist.barrier()
    os._exit(0)
