#!/bin/bash
# torchrun on Slurm:  sbatch slurm.sbatch train.py ARGS...
#
# Status 86: a proven hang, most often a bug. Read the report, and do not retry for ever.
# Status 87: a GPU, link or node has stalled. Retry elsewhere, as slurm-requeue.sbatch does.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
set -euo pipefail
PATH=$PATH:/opt/hangsight/bin

export HANGSIGHT_DIR=${HANGSIGHT_DIR:-$PWD/hangsight-reports}
export HANGSIGHT_HARDWARE_LIMIT=${HANGSIGHT_HARDWARE_LIMIT:-5m}
echo "hangsight: reports go to $HANGSIGHT_DIR"

# This script runs on the job's first node. Tasks that srun killed would hide 86 and 87.
srun --kill-on-bad-exit=0 hangsight run --action stop --log-level info -- \
  torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node gpu \
  --rdzv-backend c10d --rdzv-endpoint "$(hostname):29400" --rdzv-id "$SLURM_JOB_ID" "$@"
