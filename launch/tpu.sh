#!/usr/bin/env bash
# Runs hast-jax on all workers of a TPU VM.
#
#   tpu.sh check -- HAST_JAX_ARGS...     check that the bucket has all that the job needs
#   tpu.sh setup NAME                    upload this checkout and install it
#   tpu.sh run NAME -- HAST_JAX_ARGS...  start train or evaluate, detached
#   tpu.sh status NAME                   print each worker's job and its state or exit status
#   tpu.sh logs NAME                     follow the log until the job ends
#   tpu.sh stop NAME                     make the job save and exit
#
#   --python FILE      check: default: this checkout's .venv/bin/python
#   --skip-selfcheck   run: start the job even if this installation has not passed selfcheck
#   --shared-storage   run: local paths are on a lasting file system that all workers mount
#   --worker N         logs: only this worker's; default: all
#   --lines N          logs: earlier lines to show; default: 50
#   --grace SECONDS    stop: time to save, before the job is killed; default: 300
#   --project PROJECT  default: $CLOUDSDK_CORE_PROJECT
#   --zone ZONE        default: $CLOUDSDK_COMPUTE_ZONE
#   --dry-run          print the commands and call nothing

# shellcheck source-path=SCRIPTDIR
set -euo pipefail
source "$(dirname "$0")/job.sh"

shared_storage='' worker=all lines=50 grace=300

check() {
  check_program_args
  pack_code
  check_job
  [[ $dry_run ]] || say "A new VM will find all that the job needs."
}

setup() {
  pack_code
  set_up_workers
}

check_vm() {
  [[ $vm_state ]] || die "There is no VM $name in $zone. Create it with provision.sh."
  [[ $vm_state == READY ]] || die "$name is $vm_state, not READY."
  [[ ! $shared_storage ]] || return 0
  if ((vm_workers > 1)); then
    require_outputs_in_bucket "the workers of a pod share no disk"
    require_data_in_bucket "the workers of a pod share no disk"
  elif [[ $vm_scheduling == *True* ]]; then
    require_outputs_in_bucket "a spot VM loses its disk when it is preempted"
  fi
}

run() {
  check_program_args
  look_up_vm
  [[ $dry_run ]] || check_vm
  # Each worker has a lock too, but the idle ones of a half-busy pod would start.
  read_jobs
  [[ ! $(running_job_id) ]] || die "A job is running on $name. Wait for it, or use tpu.sh stop."
  [[ $jobs != *" none"* ]] || die "$name is not set up. Run tpu.sh setup."
  start_job
  [[ $dry_run ]] || say "Started. To follow it: $(quote "$0" logs "$name" "${place[@]}")"
}

status() {
  read_jobs
  [[ $dry_run ]] || sort <<<"$jobs"
}

logs() {
  [[ $worker == all ]] || require_number --worker "$worker" 0
  require_number --lines "$lines" 0
  on_workers "$worker" logs "$lines"
}

stop() {
  require_number --grace "$grace" 0
  on_workers all stop "$grace"
}

parse_options 'project= zone= shared-storage worker= lines= grace= python= skip-selfcheck' "$@"
if [[ ${operands[0]:-} == check ]]; then
  ((${#operands[@]} == 1)) || die "check takes no VM's name. See --help."
  check
  exit
fi
((${#operands[@]} == 2)) || die "Give a command and the VM's name. See --help."
[[ ${operands[0]} == run || ${#program_args[@]} == 0 ]] || die "Only run takes arguments after --."
[[ ${operands[0]} == logs || $worker == all ]] || die "Only logs takes --worker."
select_vm "${operands[1]}"
case ${operands[0]} in
  setup | run | status | logs | stop) "${operands[0]}" ;;
  *) die "Unknown command '${operands[0]}': use check, setup, run, status, logs or stop." ;;
esac
