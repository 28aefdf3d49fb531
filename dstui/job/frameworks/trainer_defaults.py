"""These further defaults of the Trainer's arguments only serve to compare runs. They hold in transformers 4 and 5."""

from collections.abc import Mapping

from dstui.job.framework import Framework
from dstui.job.frameworks.trainer import Trainer, TrainerScript

_OFF = (
    "use_cpu torch_compile use_liger_kernel auto_find_batch_size bf16_full_eval fp16_full_eval full_determinism "
    "push_to_hub load_best_model_at_end ignore_data_skip save_only_model save_on_each_node dataloader_drop_last "
    "eval_on_start group_by_length"
).split()
_KEPT_BY_FRAMEWORKS = {"seed": 42, "max_steps": -1, "label_smoothing_factor": 0, **dict.fromkeys(_OFF, False)}
_ALSO_OFF = (
    "bf16 fp16 gradient_checkpointing activation_checkpointing do_train do_predict logging_first_step "
    "prediction_loss_only dataloader_persistent_workers"
).split()
_OF_A_SCRIPT = {
    "num_train_epochs": 3,
    "lr_scheduler_type": "linear",
    "warmup_steps": 0,
    "warmup_ratio": 0,
    "logging_strategy": "steps",
    "logging_steps": 500,
    "log_level": "passive",
    "eval_strategy": "no",
    "evaluation_strategy": "no",
    "eval_delay": 0,
    "save_strategy": "steps",
    "save_steps": 500,
    "ddp_timeout": 1800,
    "dataloader_pin_memory": True,
    "remove_unused_columns": True,
    "logging_nan_inf_filter": True,
    "log_on_each_node": True,
    "skip_memory_metrics": True,
    **dict.fromkeys(_ALSO_OFF, False),
}


def further_defaults(framework: Framework) -> Mapping[str, object]:
    """The frameworks that are built on the Trainer change many of its defaults."""
    if isinstance(framework, TrainerScript):
        return _KEPT_BY_FRAMEWORKS | _OF_A_SCRIPT
    return _KEPT_BY_FRAMEWORKS if isinstance(framework, Trainer) else {}
