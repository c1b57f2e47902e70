#!/bin/sh
# Watches every job of a Slurm cluster. In slurm.conf:  TaskProlog=/etc/slurm/slurm-task-prolog.sh
#
# A job that uses NCCL prints "hangsight: watching ..." on stderr, and any other prints nothing.
# Reports go to hangsight-reports in the job's working directory. Nothing is stopped unless the
# user sets HANGSIGHT_ACTION=stop. Then status 86 is a proven hang (do not retry for ever). With
# HANGSIGHT_HARDWARE_LIMIT too, 87 is hardware (retry elsewhere).
#
# /opt/hangsight is a link to one version. Repoint it to roll back, or remove it to turn this off.

[ "${HANGSIGHT_DISABLE:-0}" = 1 ] && exit 0

case ${LD_PRELOAD:-} in
  *libhangsight.so*) ;; # The user's own copy, or the one that the batch script was given.
  *)
    # By its real path, so that a running job keeps its version when the link changes.
    cd -P /opt/hangsight/lib 2>/dev/null && [ -r libhangsight.so ] || exit 0
    echo "export LD_PRELOAD=${LD_PRELOAD:+$LD_PRELOAD:}$PWD/libhangsight.so"
    [ -n "${HANGSIGHT_ACTION:-}" ] || echo "export HANGSIGHT_ACTION=report"
    [ -n "${HANGSIGHT_LOG_LEVEL:-}" ] || echo "export HANGSIGHT_LOG_LEVEL=info"
    ;;
esac
exit 0 # Any other status would fail the task.
