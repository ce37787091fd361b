#!/usr/bin/env bash
# The job that slurm.sh submits: slurm.sbatch REQUEUES PROGRAM ARG...
# Slurm runs a copy of this file elsewhere, so it needs no other script.
set -euo pipefail

if [[ ! ${SLURM_JOB_ID:-} || $# -lt 2 ]]; then
  echo "error: Submit this job with slurm.sh." >&2
  exit 1
fi
requeues=$1
shift
warned='' cancelled='' signalled=''

# scancel signals the tasks themselves and leaves srun and this shell alone.
trap 'warned=yes signalled=yes; scancel --signal=TERM "$SLURM_JOB_ID" || true' USR1
# On a cancellation or a preemption Slurm signals the tasks too. Stay while they save.
trap 'cancelled=yes signalled=yes' TERM

# In the background, since bash runs no trap during a foreground command. A task that has exited
# must not end one that is still saving. Some versions of srun do not inherit the CPU count.
export PYTHONUNBUFFERED=1
srun --kill-on-bad-exit=0 --wait=300 "--cpus-per-task=$SLURM_CPUS_PER_TASK" "$@" &
step=$!
while true; do
  signalled='' status=0
  wait "$step" || status=$?
  [[ $signalled ]] || break
done

# Statuses up to 2 mean that the run has finished, or failed by itself.
if [[ $warned && ! $cancelled && $status -gt 2 ]]; then
  if ((${SLURM_RESTART_COUNT:-0} < requeues)); then
    echo "Out of time. Queueing the job again." >&2
    scontrol requeue "$SLURM_JOB_ID"
  else
    echo "Out of time, after $requeues requeues. Submit the same command to go on." >&2
  fi
fi
exit "$status"
