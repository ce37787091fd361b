#!/usr/bin/env bash
# The side of tpu.sh that runs on each worker, from its home folder. It needs no other script.
set -euo pipefail

uv_version=0.14.0
archive=$HOME/hast-jax.tar.gz
root=$HOME/hast-jax
job=$root/.job

die() {
  echo "error: $(hostname): $*" >&2
  exit 1
}

# The job inherits this lock, so it ends with the job, even after kill -9 or a reboot.
take_lock() {
  exec 9>.lock
  flock --wait 1 9 || die "A job or a setup is running. Wait for it, or use tpu.sh stop."
}

is_running() { [[ -f $job/pid && ! -f $job/status ]] && ! flock --shared --nonblock .lock true; }

forget_job() { rm -rf "$job" && mkdir "$job"; }

setup() {
  take_lock
  forget_job
  # Only the code goes: run folders may lie beside it.
  rm -rf .installed hast_jax configs tfds_builders
  tar -xzf "$archive"
  # An older uv may not know the Python that is wanted now.
  [[ "$(.uv/bin/uv --version 2>/dev/null) " == "uv $uv_version "* ]] ||
    python3 -m pip install --quiet --upgrade --target .uv "uv==$uv_version"
  local version
  version=$(<.python-version)
  [[ -x .venv/bin/python$version ]] ||
    .uv/bin/uv venv --no-project --clear --python "$version" .venv ||
    die "uv cannot download Python $version. Install it on this worker, and repeat the setup."
  .uv/bin/uv pip install --quiet --python .venv/bin/python --constraints constraints.txt \
    --editable '.[tpu]'
  touch .installed
}

# Prints what a passed selfcheck vouches for. An edit of the code alone does not change it.
installation() { printf '%s\n' .venv/lib/python*/site-packages/*.dist-info; }

checked() {
  if [[ -f .checked && $(<.checked) == "$(installation)" ]]; then echo yes; else echo no; fi
}

# start JOB_ID CHECK ARG..., where CHECK is yes if selfcheck comes first.
start() {
  local id=$1
  shift
  # gcloud repeats a command when the connection drops.
  [[ ! -f $job/id || $(<"$job/id") != "$id" ]] || return 0
  [[ -f .installed ]] || die "The setup did not finish. Run tpu.sh setup."
  take_lock
  forget_job
  echo "$id" >"$job/id"
  setsid bash "$HOME/tpu_worker.sh" record "$@" </dev/null >>job.log 2>&1 &
  until [[ -f $job/pid ]]; do
    kill -0 $! 2>/dev/null || [[ -f $job/pid ]] || die "The job did not start. See tpu.sh logs."
    sleep 0.02
  done
}

# Renames, so that no reader finds the file empty.
note() { echo "$2" >"$job/new" && mv "$job/new" "$job/$1"; }

announce() { echo "=== $(hostname) $(date -u +%FT%TZ) $*"; }

# From v5e on, JAX wants this for a fast start and end. A reboot undoes it, so each job sets it.
ask_for_huge_pages() {
  echo always | sudo -n tee /sys/kernel/mm/transparent_hugepage/enabled >/dev/null 2>&1 ||
    echo "Transparent huge pages cannot be set here, so the TPU may be slower to start."
}

check_machine() {
  rm -f .checked
  announce hast-jax selfcheck --no_timing --distributed
  # The check has nothing to save, and must not outlive a stop.
  trap 'kill -KILL $! 2>/dev/null || true; exit 143' TERM
  .venv/bin/hast-jax selfcheck --no_timing --distributed &
  wait $! || die "hast-jax selfcheck failed, so the job does not start."
  trap - TERM
  installation >.checked
}

# This becomes the job, so that one process id serves stop and logs from the check to the end.
check_and_run() {
  # With JAX_PLATFORMS, hast-jax stops if it finds no TPU.
  export PYTHONUNBUFFERED=1 JAX_PLATFORMS=tpu,cpu
  ask_for_huge_pages
  [[ $1 == no ]] || check_machine
  shift
  announce hast-jax "$@"
  exec .venv/bin/hast-jax "$@"
}

record() {
  local status=0
  check_and_run "$@" &
  note pid $!
  wait $! || status=$?
  announce "exit status $status" || true # The disk may be full.
  note status "$status"
}

status() {
  local id=- state=none
  [[ ! -f .installed ]] || state=idle
  if [[ -f $job/id ]]; then
    id=$(<"$job/id")
    if is_running; then
      state=running
    elif [[ -f $job/stopped ]]; then
      state=stopped
    elif [[ -f $job/status ]]; then
      state=$(<"$job/status")
    else
      state=lost
    fi
  fi
  echo "$(hostname) $id $state"
}

logs() {
  [[ -f job.log ]] || die "No job has run here."
  if is_running; then
    tail --lines "$1" --follow --sleep-interval 0.2 --pid "$(<"$job/pid")" job.log
  else
    tail --lines "$1" job.log
  fi
}

halt() {
  is_running || return 0
  kill -TERM "$(<"$job/pid")" 2>/dev/null || true
  flock --shared --wait "$1" .lock true && return
  echo "$(hostname): the job did not end within $1 seconds, and is killed." >&2
  kill -KILL "$(<"$job/pid")" 2>/dev/null || true
  flock --shared --wait 60 .lock true || die "The job still runs."
}

# The mark keeps a supervisor from starting the job again.
stop() {
  is_running || return 0
  touch "$job/stopped"
  halt "$1"
}

mkdir -p "$root"
cd "$root"
case ${1:-} in
  setup | checked | start | record | status | logs | halt | stop) "$@" ;;
  *) die "Use tpu.sh, which calls this script." ;;
esac
