#!/usr/bin/env bash
# Creates and deletes TPU VMs.
#
#   provision.sh create NAME --type TYPE [--spot] [--queued] [--runtime VERSION] [--labels LIST]
#   provision.sh status NAME
#   provision.sh delete NAME [--yes]
#
#   --type TYPE        v4-N, v5litepod-N (v5e), v5p-N or v6e-N; this API has no TPU7x
#   --spot             cheaper, and may be preempted at any time
#   --queued           wait in Google's queue until there is capacity
#   --runtime VERSION  default: the one for the type
#   --labels LIST      the VM's labels, as KEY=VALUE,...
#   --yes              delete without asking
#   --project PROJECT  default: $CLOUDSDK_CORE_PROJECT
#   --zone ZONE        default: $CLOUDSDK_COMPUTE_ZONE
#   --dry-run          print the commands and call nothing
#
# status prints ABSENT, QUEUED, LOST (preempted, or its request failed), or Google's state of the
# VM, such as READY. delete also removes the queued request.

# shellcheck source-path=SCRIPTDIR
set -euo pipefail
source "$(dirname "$0")/vm.sh"

type='' spot='' queued='' runtime='' labels='' yes=''

default_runtime() {
  [[ $type != *7x* && $type != tpu[0-9]* ]] ||
    die "The Cloud TPU API ends at v6e. Get $type from Compute Engine or GKE."
  [[ $type =~ ^(v4|v5litepod|v5p|v6e)-[1-9][0-9]*$ ]] ||
    die "--type must be v4-N, v5litepod-N (v5e), v5p-N or v6e-N, not '$type'."
  case $type in
    v4-*) echo tpu-ubuntu2204-base ;;
    v5litepod-*) echo v2-alpha-tpuv5-lite ;;
    v5p-*) echo v2-alpha-tpuv5 ;;
    v6e-*) echo v2-alpha-tpuv6e ;;
  esac
}

# Sets $state, from the VM and from the queued request of the same name.
read_state() {
  look_up_vm || return
  look_up queued-resources state.state || return
  request_state=$row
  case $vm_state/$request_state in
    */SUSPENDING | */DELETING) state=DELETING ;;
    PREEMPTED/* | TERMINATED/* | */SUSPENDED | */FAILED) state=LOST ;;
    /) state=ABSENT ;;
    /*) state=QUEUED ;;
    */PROVISIONING) state=CREATING ;;
    *) state=$vm_state ;;
  esac
}

wait_in_queue() {
  local errors=0
  explain "Until the VM is ready:"
  while true; do
    if read_state; then
      [[ ! $dry_run && $state != READY ]] || return 0
      [[ $state == QUEUED || $state == CREATING ]] ||
        die "The request for $name ended as ${request_state:-$state}. Delete it and try again."
      errors=0
    elif ((++errors == 10)); then
      die "gcloud keeps failing. The request for $name stays in the queue."
    fi
    sleep 30
  done
}

create() {
  local default
  default=$(default_runtime)
  if [[ $queued ]]; then
    tpus queued-resources create "$name" "--node-id=$name" "--accelerator-type=$type" \
      "--runtime-version=${runtime:-$default}" ${spot:+--spot} ${labels:+"--labels=$labels"}
    [[ $dry_run ]] || say "Waiting for $name. After Ctrl-C its request stays in the queue."
    wait_in_queue
  else
    tpus tpu-vm create "$name" "--accelerator-type=$type" "--version=${runtime:-$default}" \
      ${spot:+--spot} ${labels:+"--labels=$labels"}
  fi
}

status() {
  read_state
  [[ $dry_run ]] || echo "$state"
}

delete() {
  read_state
  [[ $dry_run || $state != ABSENT ]] || say "There is no $name in $zone."
  if [[ $dry_run || $request_state ]]; then
    explain "If it has a queued request:"
    tpus queued-resources delete "$name" --force ${yes:+--quiet}
  fi
  if [[ $dry_run || ($vm_state && ! $request_state) ]]; then
    explain "Otherwise:"
    tpus tpu-vm delete "$name" ${yes:+--quiet}
  fi
}

parse_options 'project= zone= type= runtime= labels= spot queued yes' "$@"
((${#operands[@]} == 2 && ${#program_args[@]} == 0)) ||
  die "Give a command and the VM's name. See --help."
select_vm "${operands[1]}"
case ${operands[0]} in
  create | status | delete) "${operands[0]}" ;;
  *) die "Unknown command '${operands[0]}': use create, status or delete." ;;
esac
