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
  [[ -x .uv/bin/uv ]] || python3 -m pip install --quiet --upgrade --target .uv "uv==$uv_version"
  local version
  version=$(<.python-version)
  [[ -x .venv/bin/python$version ]] ||
    .uv/bin/uv venv --no-project --clear --python "$version" .venv ||
    die "uv cannot download Python $version. Install it on this worker, and repeat the setup."
  .uv/bin/uv pip install --quiet --python .venv/bin/python --constraints constraints.txt \
    --editable '.[tpu]'
  touch .installed
}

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

record() {
  local status=0
  echo "=== $(hostname) $(date -u +%FT%TZ) hast-jax $*"
  PYTHONUNBUFFERED=1 .venv/bin/hast-jax "$@" &
  note pid $!
  wait $! || status=$?
  echo "=== $(hostname) $(date -u +%FT%TZ) exit status $status" || true  # The disk may be full.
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
  setup | start | record | status | logs | halt | stop) "$@" ;;
  *) die "Use tpu.sh, which calls this script." ;;
esac
