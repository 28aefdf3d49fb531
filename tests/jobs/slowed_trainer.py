"""A real HF Trainer job on a tiny model, which is slowed as slowing.py says."""

import time

import slowing
import torch
from slowing import RANK, timed
from transformers import HfArgumentParser, LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        if slowing.fault == "slow data":
            time.sleep(0.02)
        row = torch.arange(32)
        return {"input_ids": row, "labels": row}


def rescale_targets():
    if slowing.fault == "sleeping rank" and RANK == 1:
        time.sleep(0.1)


class Switch(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        slowing.agree_on_the_fault()
        control.should_save &= slowing.fault == "saves"
        control.should_evaluate &= slowing.fault == "evaluations"


class Timed(Trainer):
    def get_batch_samples(self, *arguments):
        with timed("data"):
            return super().get_batch_samples(*arguments)

    def compute_loss(self, *arguments, **named):
        with timed("rescale"):
            rescale_targets()
        return super().compute_loss(*arguments, **named)

    def _save_checkpoint(self, *arguments, **named):
        with timed("saving"):
            return super()._save_checkpoint(*arguments, **named)

    def evaluate(self, *arguments, **named):
        with timed("evaluation"):
            return super().evaluate(*arguments, **named)


(args,) = HfArgumentParser([TrainingArguments]).parse_args_into_dataclasses()
shape = LlamaConfig(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2, vocab_size=64)
held_out = torch.utils.data.Subset(Rows(), range(400))
Timed(LlamaForCausalLM(shape), args, train_dataset=Rows(), eval_dataset=held_out, callbacks=[Switch()]).train()
