"""A real Trainer job, on a model that is made from its config and on random tokens."""

import json
from dataclasses import dataclass
from pathlib import Path

import device
import torch
from transformers import AutoConfig, AutoModelForCausalLM, HfArgumentParser, Trainer, TrainingArguments


@dataclass
class JobArguments:
    model_name_or_path: str = "model"
    max_seq_length: int = 1024
    allowed_bytes: int = 0
    good_rows: int = 1000  # later ones hold a token that the model does not have


class Rows(torch.utils.data.Dataset):
    def __init__(self, job, vocabulary):
        self.job, self.vocabulary, self.given = job, vocabulary, 0

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        row = torch.randint(self.vocabulary, (self.job.max_seq_length,))
        self.given += 1
        if self.given > self.job.good_rows:
            row[0] = self.vocabulary + 7
        return {"input_ids": row, "labels": row}


args, job = HfArgumentParser([TrainingArguments, JobArguments]).parse_args_into_dataclasses()
config = AutoConfig.from_pretrained(job.model_name_or_path)
with device.memory(job.allowed_bytes):
    with torch.device(device.NAME):
        model = AutoModelForCausalLM.from_config(config)
    steps = Trainer(model, args, train_dataset=Rows(job, config.vocab_size)).train().global_step
result = {"steps": steps, "batch": args.per_device_train_batch_size, "accumulation": args.gradient_accumulation_steps}
Path("result.json").write_text(json.dumps(result | {"peak": device.peak()}))
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
