"""A real HF Trainer job on a tiny model. With a micro batch above $FITS it reports a CUDA out-of-memory error."""

import os
from dataclasses import dataclass

import torch
from transformers import HfArgumentParser, LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments


@dataclass
class DataArguments:
    max_seq_length: int = 256


class Limited(Trainer):
    def training_step(self, model, inputs, *rest, **named):
        if len(inputs["input_ids"]) > int(os.environ["FITS"]):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return super().training_step(model, inputs, *rest, **named)


args, data = HfArgumentParser([TrainingArguments, DataArguments]).parse_args_into_dataclasses()
shape = LlamaConfig(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2, vocab_size=64)
tokens = [{"input_ids": row, "labels": row} for row in torch.randint(64, (32, data.max_seq_length))]
steps = Limited(LlamaForCausalLM(shape), args, train_dataset=tokens).train().global_step
print(f"optimizer steps: {steps}")
