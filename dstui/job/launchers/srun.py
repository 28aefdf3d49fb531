"""Slurm's srun is known by its tasks' variables alone: their parent is Slurm's daemon, not the srun program."""

from collections.abc import Mapping

from dstui.job.launchers.base import Launcher, RankVariables


class Srun(Launcher):
    name = "srun"
    is_wrapper = True

    rank_variables = (RankVariables("SLURM_LOCALID", "SLURM_PROCID", "SLURM_NTASKS"),)

    def task_group(self, variables: Mapping[str, str]) -> str | None:
        if "SLURM_STEP_ID" not in variables:
            return None
        return ".".join(variables.get(name, "0") for name in ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID"))
