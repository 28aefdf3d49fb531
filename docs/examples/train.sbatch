#!/bin/bash
# sbatch --gpus-per-node=8 train.sbatch train.py --deepspeed ds_config.json
# Submit it from a folder that every node sees.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=24:00:00

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

srun --kill-on-bad-exit=1 \
    dstui --run-dir "run-$SLURM_JOB_ID" -- \
    torchrun --nnodes "$SLURM_NNODES" --nproc_per_node "${SLURM_GPUS_ON_NODE:-1}" \
    --rdzv_backend c10d --rdzv_endpoint "$first_node:29500" --rdzv_id "$SLURM_JOB_ID" \
    "$@"
