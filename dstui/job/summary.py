"""This module says in one sentence what is known of a job."""

from dstui.common import words
from dstui.job.config import JobConfig


def summary_of(job: JobConfig) -> str | None:
    model = job.model
    facts = [
        job.framework.name,
        words.plural(job.world_size, "rank") if job.world_size else None,
        f"micro batch {job.micro_batch} x {job.accumulation or '?'} accumulation" if job.micro_batch else None,
        f"{job.sequence_length} tokens" if job.sequence_length else None,
        job.precision,
        str(job.zero) if job.zero else None,
        f"LoRA rank {job.lora_rank}" if job.lora_rank else None,
        f"{words.count(model.parameters)} parameters (from {model.source})" if model else None,
    ]
    known = [fact for fact in facts if fact]
    return f"The job: {'; '.join(known)}." if len(known) > 1 else None
