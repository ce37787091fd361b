#!/usr/bin/env bash
# Runs a job on a TPU VM to its end: creates the VM, sets it up, starts the job, and does all
# that again after each preemption.
#
#   supervise.sh NAME --type TYPE [OPTIONS] -- HAST_JAX_ARGS...
#
#   --type, --spot, --queued, --runtime, --project, --zone  see provision.sh --help
#   --delete        delete the VM when the job has succeeded
#   --poll SECONDS  time between looks; default: 60
#   --retries N     failed attempts in a row to create, reach or set up the VM; default: 30
#   --restarts N    restarts, on one VM, of a job that crashed or was killed; default: 3
#   --dry-run       print the commands and call nothing
#
# Ctrl-C leaves the job running, and the same command watches it again.

# shellcheck source-path=SCRIPTDIR
set -euo pipefail
source "$(dirname "$0")/job.sh"

type='' spot='' queued='' runtime='' delete='' poll=60 retries=30 restarts=3
job_id='' failures=0 restarted=0

provision() {
  "$BASH" "$checkout/launch/provision.sh" "$@" "$name" "${place[@]}" ${dry_run:+--dry-run}
}

create_vm() {
  job_id='' restarted=0
  provision create "--type=$type" ${runtime:+"--runtime=$runtime"} ${spot:+--spot} \
    ${queued:+--queued} "$@"
}

give_up() { die "$* The VM, if there is one, costs money until: provision.sh delete $name"; }

finish() {
  say "The job has finished."
  if [[ $delete ]]; then
    provision delete --yes || give_up "Could not delete $name."
  else
    say "The VM costs money until: provision.sh delete $name"
  fi
  exit 0
}

any_worker() { grep -Eqx "$1" <<<"$states"; }
all_workers() { ! grep -Eqvx "$1" <<<"$states"; }

start_or_adopt_job() {
  local running
  running=$(running_job_id)
  if [[ ! $running ]]; then
    say "Setting up $name and starting the job."
    set_up_workers && start_job
  elif [[ $running == "$(arguments_digest)"-* ]]; then
    say "Watching the job that is running on $name."
    job_id=$running
  else
    die "Another job is running on $name. Wait for it, or use tpu.sh stop."
  fi
}

handle_broken_job() {
  # A preemption breaks the job too, and is not its fault.
  [[ $(provision status) == READY ]] || return
  # The rest of a pod cannot go on without one of its workers.
  ! any_worker running || on_workers all halt 60 || return
  local summary=${states//$'\n'/, }
  if { any_worker '1|2' && ! any_worker '143|lost|absent'; } || ((restarted++ >= restarts)); then
    on_workers all logs 20 >&2
    give_up "The job failed ($summary)."
  fi
  say "The job was interrupted ($summary). Restart $restarted of $restarts."
  job_id=''
}

tend_job() {
  read_jobs && [[ $jobs ]] || return
  states=$(awk -v id="$job_id" 'NF == 3 { print ($2 == id ? $3 : "absent") }' <<<"$jobs")
  if all_workers absent; then
    start_or_adopt_job
  elif any_worker stopped; then
    give_up "The job was stopped with tpu.sh stop."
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
    ABSENT) say "Creating $name." && create_vm ;;
    LOST) say "$name is lost. Creating it again." && provision delete --yes && create_vm ;;
    STOPPED) give_up "$name has been stopped." ;;
    *) say "$name is $state." ;;
  esac
}

show_plan() {
  explain "Every $poll seconds:" && provision status
  explain "If the VM is lost:" && provision delete --yes
  explain "If it is lost or absent:" && create_vm
  explain "If it is ready:" && read_jobs
  explain "If the job has not started, or was interrupted:" && set_up_workers && start_job
  [[ ! $delete ]] || { explain "When the job has succeeded:" && provision delete --yes; }
}

parse_options 'project= zone= type= runtime= spot queued delete poll= retries= restarts=' "$@"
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

if [[ $dry_run ]]; then
  show_plan
  exit
fi
while true; do
  if ! tend_vm; then
    ((failures++ < retries)) || give_up "Giving up after $failures failed attempts."
    say "That failed. Retry $failures of $retries."
  fi
  sleep "$poll"
done
