#!/usr/bin/env bash
# The job that slurm.sh submits: slurm.sbatch REQUEUES CHECK PROGRAM ARG...
# CHECK says how selfcheck runs: alone, distributed or never.
# Slurm runs a copy of this file elsewhere, so it needs no other script.
set -euo pipefail

if [[ ! ${SLURM_JOB_ID:-} || $# -lt 3 ]]; then
  echo "error: Submit this job with slurm.sh." >&2
  exit 1
fi
requeues=$1 check=$2 program=$3
shift 3
warned='' cancelled='' signalled='' status=0

# scancel signals the tasks themselves and leaves srun and this shell alone.
trap 'warned=yes signalled=yes; scancel --signal=TERM "$SLURM_JOB_ID" || true' USR1
# On a cancellation or a preemption Slurm signals the tasks too. Stay while they save.
trap 'cancelled=yes signalled=yes' TERM

export PYTHONUNBUFFERED=1
# With this, hast-jax stops if it finds no GPU. A login node's JAX_PLATFORMS=cpu must not count.
[[ ${JAX_PLATFORMS:-cpu} != cpu* ]] || export JAX_PLATFORMS=cuda
# selfcheck holds the GPUs' results against the CPU's.
[[ $JAX_PLATFORMS == *cpu* ]] || JAX_PLATFORMS+=,cpu

# run_step SRUN_OPTION PROGRAM ARG... sets $status.
run_step() {
  # In the background, since bash runs no trap during a foreground command. Some versions of srun
  # do not inherit the CPU count, and under SBATCH_EXPORT=NONE it would pass on no variables.
  srun --export=ALL --wait=300 "--cpus-per-task=$SLURM_CPUS_PER_TASK" "$@" &
  local step=$!
  while true; do
    signalled='' status=0
    wait "$step" || status=$?
    [[ $signalled ]] || break
  done
}

# Prints what a passed selfcheck vouches for: these packages, on this kind of GPU and driver.
installation() {
  printf '%s\n' "$check" "$program" "${program%/*}"/../lib/python*/site-packages/*.dist-info
  nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null | sort -u || true
}

check_once() {
  local folder=${XDG_CACHE_HOME:-${HOME:-.}/.cache}/hast_jax/selfcheck mark
  local command=(selfcheck --no_timing)
  mark=$folder/$(installation | cksum | awk '{ print $1 }')
  [[ ! -f $mark ]] || return 0
  [[ $check == alone ]] || command+=(--distributed)
  run_step --kill-on-bad-exit=1 "$program" "${command[@]}"
  if ((status == 0)); then
    # A full or read-only home is no reason to stop.
    { mkdir -p "$folder" && touch "$mark"; } || true
  elif [[ ! $warned && ! $cancelled ]]; then
    echo "error: hast-jax selfcheck failed, so the job does not start." >&2
    exit 1
  fi
}

[[ $check == never ]] || check_once
if [[ $warned || $cancelled ]]; then
  status=143
else
  # A task that has exited must not end one that is still saving.
  run_step --kill-on-bad-exit=0 "$program" "$@"
fi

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
