# shellcheck shell=bash source-path=SCRIPTDIR
# Names one TPU VM and looks it up, for provision.sh, tpu.sh and supervise.sh.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

project=${CLOUDSDK_CORE_PROJECT:-}
zone=${CLOUDSDK_COMPUTE_ZONE:-}

# Sets $name, and $place to the flags that every gcloud command takes.
select_vm() {
  name=$1
  [[ $name =~ ^[a-z]([a-z0-9-]*[a-z0-9])?$ ]] ||
    die "'$name' is no VM name: use lower-case letters, digits and hyphens, from a letter on."
  [[ $project ]] || die "Give --project, or set CLOUDSDK_CORE_PROJECT."
  [[ $zone ]] || die "Give --zone, or set CLOUDSDK_COMPUTE_ZONE."
  place=("--project=$project" "--zone=$zone")
  require_command gcloud
}

tpus() { call gcloud compute tpus "$@" "${place[@]}"; }

# look_up GROUP FIELDS sets $row to the fields of $name, or to nothing if there is none.
# It lists, because describe fails alike on a missing VM and on a passing error.
look_up() {
  capture gcloud compute tpus "$1" list "--format=csv[no-heading](name.basename(),$2)" \
    "${place[@]}" || return
  row=$(sed -n "s/^$name,//p" <<<"$captured")
}

# shellcheck disable=SC2034
look_up_vm() {
  local scheduling=schedulingConfig.spot,schedulingConfig.preemptible
  look_up tpu-vm "state,networkEndpoints.len(),$scheduling" || return
  IFS=, read -r vm_state vm_workers vm_scheduling <<<"$row"
}
