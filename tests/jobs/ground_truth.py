"""Print what DeepSpeed's estimators and transformers' own models say, for the questions in the JSON argument."""

import json
import sys

import torch
from deepspeed.runtime.zero.stage3 import estimate_zero3_model_states_mem_needs as zero3
from deepspeed.runtime.zero.stage_1_and_2 import estimate_zero2_model_states_mem_needs as zero2
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM


def estimate(parameters, largest, gpus, nodes, stage, offloaded):
    if stage == 2:
        return zero2(parameters, gpus, nodes, cpu_offload=bool(offloaded))[:2]
    return zero3(parameters, largest, gpus, nodes, bool(offloaded), offloaded == 2, zero_init=True)[:2]


def count(kind):
    config = AutoConfig.for_model(kind)
    with torch.device("meta"):
        model = (AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM).from_config(config)
    return json.loads(config.to_json_string()), sum(parameter.numel() for parameter in model.parameters())


setups, kinds = json.loads(sys.argv[1])
print(json.dumps([[estimate(*setup) for setup in setups], list(map(count, kinds))]))
