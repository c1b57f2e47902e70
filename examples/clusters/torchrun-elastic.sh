#!/bin/bash
# Stops a hang and restarts the ranks, which load their checkpoint:
#   ./torchrun-elastic.sh resumable.py
# On each of several nodes:
#   NNODES=4 RDZV_ENDPOINT=node0:29400 ./torchrun-elastic.sh resumable.py
#
# torchrun restarts on the same nodes, three times at most. If the last try is stopped too:
# Status 86: a proven hang, most often a bug. Read the report, and do not retry for ever.
# Status 87: a GPU, link or node has stalled. Retry without the report's suspect_hosts.
set -euo pipefail
PATH=$PATH:/opt/hangsight/bin

export HANGSIGHT_DIR=${HANGSIGHT_DIR:-$PWD/hangsight-reports}
export HANGSIGHT_HARDWARE_LIMIT=${HANGSIGHT_HARDWARE_LIMIT:-5m}
echo "hangsight: reports go to $HANGSIGHT_DIR"

# A store that outlives the ranks would give their successors the old NCCL id.
export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1

exec hangsight run --action stop --log-level info -- \
  torchrun --nnodes "${NNODES:-1}" --nproc-per-node gpu --max-restarts 3 \
  --rdzv-backend c10d --rdzv-endpoint "${RDZV_ENDPOINT:-localhost:0}" --rdzv-id elastic "$@"
