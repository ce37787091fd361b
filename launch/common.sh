# shellcheck shell=bash
# Options, messages and dry runs, for the scripts beside this file. Written for bash 3.2.

dry_run=''
operands=()
program_args=()

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

# The help is the comment at the top of the script.
print_help() { awk 'NR > 1 { if (!/^#/) exit; print substr($0, 3) }' "$0"; }

# parse_options 'zone= spot' ARG... sets $zone and $spot: a name that ends in = takes a value.
# Other words go to $operands, and everything after -- to $program_args.
parse_options() {
  local known=" $1 dry-run " option value
  shift
  while (($#)); do
    case $1 in
      -h | --help) print_help && exit 0 ;;
      --) shift && program_args=("$@") && return ;;
      -*)
        option=${1%%=*}
        option=${option#--}
        if [[ $known == *" $option= "* ]]; then
          if [[ $1 == *=* ]]; then
            value=${1#*=}
          else
            [[ $# -gt 1 && $2 != --* ]] || die "--$option needs a value."
            value=$2
            shift
          fi
        elif [[ $known == *" $option "* && $1 != *=* ]]; then
          value=yes
        else
          die "Unknown option $1. See --help; the arguments of hast-jax go after --."
        fi
        printf -v "${option//-/_}" %s "$value"
        ;;
      *) operands+=("$1") ;;
    esac
    shift
  done
}

# require_number OPTION VALUE LEAST
require_number() {
  [[ $2 =~ ^(0|[1-9][0-9]{0,8})$ && $2 -ge $3 ]] ||
    die "$1 must be a whole number from $3, not '$2'."
}

require_command() {
  [[ $dry_run ]] || command -v "$1" >/dev/null || die "$1 is not on the PATH."
}

# Prints a line that any POSIX shell reads back as exactly these words.
quote() {
  local word line='' apostrophe="'" escaped="'\"'\"'" plain='^[A-Za-z0-9_./:=,@+-]+$'
  for word in "$@"; do
    if ! [[ $word =~ $plain ]]; then
      word=${word//$apostrophe/$escaped}
      word="'$word'"
    fi
    line="$line $word"
  done
  printf '%s\n' "${line# }"
}

call() {
  if [[ $dry_run ]]; then quote "$@"; else "$@"; fi
}

# Like call, with the output in $captured, which a dry run leaves empty.
# shellcheck disable=SC2034
capture() {
  captured=''
  if [[ $dry_run ]]; then quote "$@"; else captured=$("$@"); fi
}

# Says in a dry run when the next commands apply.
explain() { [[ ! $dry_run ]] || printf '# %s\n' "$*"; }

# Prints the values of a flag of hast-jax, one a line. A newline within one becomes a blank.
program_values() {
  local word previous=''
  for word in "${program_args[@]}"; do
    if [[ $previous == "$1" ]]; then
      printf '%s\n' "${word//$'\n'/ }"
    elif [[ $word == "$1="* ]]; then
      word=${word#*=}
      printf '%s\n' "${word//$'\n'/ }"
    fi
    previous=$word
  done
}

# Catches before any machine is paid for what hast-jax would refuse on it.
check_program_args() {
  ((${#program_args[@]})) || die "Give the arguments of hast-jax after --."
  case ${program_args[0]} in
    evaluate) ;;
    train | -*) [[ $(program_values --config) ]] || die "hast-jax needs --config." ;;
    *) die "Only train and evaluate can be launched, not '${program_args[0]}'." ;;
  esac
  [[ $(program_values --workdir) ]] || die "hast-jax needs --workdir."
}
