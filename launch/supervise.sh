#!/usr/bin/env bash
# Runs a job on a TPU VM to its end: creates the VM, sets it up, starts the job, and does all
# that again after each preemption.
#
#   supervise.sh NAME --type TYPE [OPTIONS] -- HAST_JAX_ARGS...
#
#   --type, --spot, --queued, --runtime, --project, --zone  see provision.sh --help
#   --keep            keep the VM when the job has succeeded or the supervisor gives up
#   --delete          delete it then, even if no supervisor created it
#   --poll SECONDS    time between looks; default: 60
#   --retries N       failed attempts in a row to create, reach or set up the VM; default: 30
#   --restarts N      restarts, on one VM, of a job that crashed or was killed; default: 3
#   --python FILE     checks the job before a VM exists; default: this checkout's .venv/bin/python
#   --skip-preflight  leave that check out
#   --skip-selfcheck  start the job without hast-jax selfcheck
#   --dry-run         print the commands and call nothing
#
# Without --keep, a VM that a supervisor created is deleted at the end.
# Ctrl-C leaves the job running, and the same command watches it again.

# shellcheck source-path=SCRIPTDIR
set -euo pipefail
source "$(dirname "$0")/job.sh"

type='' spot='' queued='' runtime='' keep='' delete='' poll=60 retries=30 restarts=3
skip_preflight='' job_id='' failures=0 restarted=0
# A VM that the user created may hold other work, so a supervisor puts a label on its own.
own_label=supervised created='' last_seen_running=''

provision() {
  "$BASH" "$checkout/launch/provision.sh" "$@" "$name" "${place[@]}" ${dry_run:+--dry-run}
}

create_vm() {
  job_id='' restarted=0 last_seen_running=''
  provision create "--type=$type" ${runtime:+"--runtime=$runtime"} ${spot:+--spot} \
    ${queued:+--queued} "--labels=$own_label=yes" "$@"
}

bill() {
  printf 'The VM, if there is one, costs money until: '
  quote provision.sh delete "$name" "${place[@]}"
}

# --delete spares a VM that could never be reached, since another job may be running there.
release_vm() {
  local attempt
  if [[ $keep || ! ($created || ($delete && $job_id)) ]]; then
    say "$(bill)"
    return
  fi
  for attempt in 1 2 3 4 5; do
    ((attempt == 1)) || sleep "$poll"
    say "Deleting $name."
    ! provision delete --yes || return 0
  done
  die "Could not delete $name. $(bill)"
}

give_up() {
  say "error: $*"
  release_vm
  exit 1
}

finish() {
  say "The job has finished."
  release_vm
  exit 0
}

any_worker() { grep -Eqx "$1" <<<"$states"; }
all_workers() { ! grep -Eqvx "$1" <<<"$states"; }

start_or_adopt_job() {
  local running
  running=$(running_job_id)
  look_up tpu-vm "labels.$own_label" || return
  [[ $row != yes ]] || created=yes
  if [[ ! $running ]]; then
    say "Setting up $name and starting the job."
    job_id=unstarted
    set_up_workers && start_job && last_seen_running=yes
  elif [[ $running == "$(arguments_digest)"-* ]]; then
    say "Watching the job that is running on $name."
    job_id=$running last_seen_running=yes
  else
    die "Another job is running on $name. Wait for it, or use tpu.sh stop."
  fi
}

handle_broken_job() {
  last_seen_running=''
  # A preemption breaks the job too, and is not its fault.
  [[ $(provision status) == READY ]] || return
  # The rest of a pod cannot go on without one of its workers.
  ! any_worker running || on_workers all halt 60 || return
  local summary=${states//$'\n'/, }
  if { any_worker '1|2' && ! any_worker '143|lost|absent'; } || ((restarted++ >= restarts)); then
    on_workers all logs 100 >&2
    give_up "The job failed ($summary)."
  fi
  say "The job was interrupted ($summary). Restart $restarted of $restarts."
  job_id=unstarted # No worker has this id, so the job starts again.
}

tend_job() {
  read_jobs && [[ $jobs ]] || return
  states=$(awk -v id="$job_id" 'NF == 3 { print ($2 == id ? $3 : "absent") }' <<<"$jobs")
  if all_workers absent; then
    start_or_adopt_job
  elif any_worker stopped; then
    die "The job was stopped with tpu.sh stop. $(bill)"
  elif all_workers 0; then
    finish
  elif all_workers 'running|0'; then
    failures=0
  else
    handle_broken_job
  fi
}

tend_vm() {
  local state
  state=$(provision status) || return
  case $state in
    READY) tend_job ;;
    ABSENT) say "Creating $name." && created=yes && create_vm ;;
    LOST)
      say "$name is lost. Creating it again."
      created=yes
      provision delete --yes && create_vm
      ;;
    STOPPED) die "$name has been stopped. $(bill)" ;;
    *) say "$name is $state." ;;
  esac
}

show_plan() {
  explain "Every $poll seconds:" && provision status
  explain "If the VM is lost:" && provision delete --yes
  explain "If it is lost or absent:" && create_vm
  explain "If it is ready:" && read_jobs
  explain "If the job has not started, or was interrupted:" && set_up_workers && start_job
  [[ $keep ]] || { explain "When the job has succeeded or failed:" && provision delete --yes; }
}

options='project= zone= type= runtime= spot queued keep delete poll= retries= restarts= python='
parse_options "$options skip-preflight skip-selfcheck" "$@"
[[ ! $keep || ! $delete ]] || die "Give --keep or --delete, not both."
((${#operands[@]} == 1)) || die "Give the VM's name. See --help."
select_vm "${operands[0]}"
require_number --poll "$poll" 0
require_number --retries "$retries" 0
require_number --restarts "$restarts" 0
check_program_args
require_outputs_in_bucket "a new VM starts with an empty disk"
require_data_in_bucket "a new VM starts with an empty disk"
# A wrong --type would otherwise be retried.
create_vm --dry-run >/dev/null
# Packed once, so that later edits of the checkout do not enter the run.
pack_code
[[ $skip_preflight ]] || check_job

if [[ $dry_run ]]; then
  show_plan
  exit
fi
while true; do
  if ! tend_vm; then
    if ((failures++ >= retries)); then
      # The fault may lie on this side, as with an expired login, while the job goes on.
      [[ ! $last_seen_running ]] || die "Cannot reach $name, whose job may still run. $(bill)"
      give_up "Giving up after $failures failed attempts."
    fi
    say "That failed. Retry $failures of $retries."
  fi
  sleep "$poll"
done
