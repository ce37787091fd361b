# shellcheck shell=bash source-path=SCRIPTDIR
# Drives tpu_worker.sh on all workers of a VM, for tpu.sh and supervise.sh.
# Failures are returned explicitly, since set -e does nothing under the supervisor's `if`.

source "$(dirname "${BASH_SOURCE[0]}")/vm.sh"

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
uploaded=(.python-version README.md constraints.txt pyproject.toml setup.cfg)
uploaded+=(hast_jax configs tfds_builders)
python=$checkout/.venv/bin/python skip_selfcheck=''

# Packs the package's tracked files, as they are now, into the folder $upload.
pack_code() {
  local file untracked
  upload=${TMPDIR:-/tmp}/hast-jax.XXXXXX
  explain "The archive holds the files that git tracks in: ${uploaded[*]}"
  [[ ! $dry_run ]] || return 0
  git -C "$checkout" ls-files --error-unmatch setup.cfg >/dev/null 2>&1 ||
    die "$checkout is not a git checkout, and only files that git tracks are uploaded."
  untracked=$(git -C "$checkout" ls-files --others --exclude-standard -- "${uploaded[@]}")
  [[ ! $untracked ]] || say "Not uploaded, unless you git add them:"$'\n'"$untracked"
  upload=$(mktemp -d "$upload")
  trap 'rm -rf "$upload"' EXIT
  cp "$checkout/launch/tpu_worker.sh" "$upload"
  git -C "$checkout" ls-files -z -- "${uploaded[@]}" | while IFS= read -r -d '' file; do
    [[ ! -e $checkout/$file ]] || printf '%s\0' "$file"
  done | COPYFILE_DISABLE=1 tar -czf "$upload/hast-jax.tar.gz" -C "$checkout" --null -T -
}

# Checks that the packed code and the bucket hold all that the job needs on a new VM.
check_job() {
  local command=("$python" -m hast_jax.preflight "${program_args[@]}")
  if [[ $dry_run ]]; then
    explain "In a copy of the archive:" && quote "${command[@]}"
    return
  fi
  [[ $python == /* ]] || command[0]=$PWD/$python
  [[ -f $python && -x $python ]] ||
    die "$python is missing, and checks the job. Run make install EXTRAS=gcs, or give --python."
  mkdir "$upload/hast-jax"
  tar -xzf "$upload/hast-jax.tar.gz" -C "$upload/hast-jax"
  (cd "$upload/hast-jax" && JAX_PLATFORMS=cpu "${command[@]}") || exit 1
}

# on_workers WORKERS ACTION ARG...
on_workers() {
  tpus tpu-vm ssh "$name" "--worker=$1" "--command=$(quote bash tpu_worker.sh "${@:2}")"
}

set_up_workers() {
  tpus tpu-vm scp "$upload/hast-jax.tar.gz" "$upload/tpu_worker.sh" "$name:" --worker=all &&
    on_workers all setup
}

# Sets $jobs to a line for each worker: HOST JOB_ID STATE.
read_jobs() {
  # shellcheck disable=SC2016  # The worker expands it.
  local none='echo $(hostname) - none'
  local ask="if test -f tpu_worker.sh; then bash tpu_worker.sh status; else $none; fi"
  capture gcloud compute tpus tpu-vm ssh "$name" --worker=all "--command=$ask" "${place[@]}" ||
    return
  jobs=$captured
}

running_job_id() { awk '$3 == "running" && !seen++ { print $2 }' <<<"$jobs"; }

# A job's id starts with this, so that a new supervisor knows its job.
arguments_digest() { quote "${program_args[@]}" | cksum | awk '{ print $1 }'; }

# Sets $job_id.
start_job() {
  local check=no
  if [[ ! $skip_selfcheck ]]; then
    # The workers of a pod run selfcheck together, so all repeat it if one has not passed.
    capture gcloud compute tpus tpu-vm ssh "$name" --worker=all \
      '--command=bash tpu_worker.sh checked' "${place[@]}" || return
    [[ $captured ]] && ! grep -qx no <<<"$captured" || check=yes
  fi
  job_id=$(arguments_digest)-$(date +%s)-$RANDOM
  on_workers all start "$job_id" "$check" "${program_args[@]}" --distributed
}

# require_bucket FLAG REASON
require_bucket() {
  local value
  while IFS= read -r value; do
    [[ $value == gs://?* ]] || die "$1 must be gs://BUCKET/..., not '$value': $2."
  done <<<"$(program_values "$1")"
}

require_outputs_in_bucket() {
  require_bucket --workdir "$1"
  [[ ! $(program_values --output) ]] || require_bucket --output "$1"
}

require_data_in_bucket() {
  if [[ ${program_args[0]} != evaluate ]]; then
    require_bucket --config.data.data_dir "$1"
  elif [[ $(program_values --data_dir) ]]; then
    require_bucket --data_dir "$1"
  fi
}
