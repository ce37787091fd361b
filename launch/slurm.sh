#!/usr/bin/env bash
# Submits hast-jax to Slurm. Before its time limit the job saves and queues itself again.
#
#   slurm.sh [OPTIONS] -- HAST_JAX_ARGS...
#
#   --nodes N          default: 1
#   --gpus [TYPE:]N    on each node; default: 1
#   --cpus N           for each GPU; default: 8
#   --time LIMIT       of each turn, as sbatch takes it; default: 12:00:00
#   --warning SECONDS  time to save before the limit; default: 300
#   --requeues N       how often the job may queue itself again; default: 20
#   --partition NAME, --account NAME, --mem SIZE  passed to sbatch
#   --program FILE     default: this checkout's .venv/bin/hast-jax
#   --skip-selfcheck   start the job even if this installation has not passed selfcheck
#   --dry-run          print the commands and call nothing
#
# Set anything else through sbatch's variables, such as SBATCH_QOS and SBATCH_CONSTRAINT.

# shellcheck source-path=SCRIPTDIR
set -euo pipefail
source "$(dirname "$0")/common.sh"

checkout=$(cd "$(dirname "$0")/.." && pwd)
nodes=1 gpus=1 cpus=8 time=12:00:00 warning=300 requeues=20 partition='' account='' mem=''
program=$checkout/.venv/bin/hast-jax skip_selfcheck=''

options='nodes= gpus= cpus= time= warning= requeues= partition= account= mem= program='
parse_options "$options skip-selfcheck" "$@"
((${#operands[@]} == 0)) || die "Stray argument '${operands[0]}'. Those of hast-jax go after --."
gpu_count=${gpus##*:}
require_number --nodes "$nodes" 1
require_number --gpus "$gpu_count" 1
require_number --cpus "$cpus" 1
require_number --warning "$warning" 1
require_number --requeues "$requeues" 0
check_program_args
require_command sbatch
[[ $program == /* ]] || program=$PWD/$program
[[ $dry_run || -x $program ]] ||
  die "$program is missing. Run make install EXTRAS=cuda, or give --program."

if ((nodes == 1)); then
  tasks=1 check=alone cpus=$((cpus * gpu_count))
else
  # Under Slurm, JAX gives each process the one GPU that SLURM_LOCALID names.
  tasks=$gpu_count check=distributed
  program_args+=(--distributed)
fi
[[ ! $skip_selfcheck ]] || check=never

call sbatch --job-name=hast-jax "--nodes=$nodes" "--ntasks-per-node=$tasks" "--gres=gpu:$gpus" \
  "--cpus-per-task=$cpus" "--time=$time" "--signal=B:USR1@$warning" --requeue --open-mode=append \
  ${partition:+"--partition=$partition"} ${account:+"--account=$account"} ${mem:+"--mem=$mem"} \
  "$checkout/launch/slurm.sbatch" "$requeues" "$check" "$program" "${program_args[@]}"
