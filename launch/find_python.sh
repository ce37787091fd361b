#!/usr/bin/env bash
# Prints the path of the Python that .python-version names, for `make install`.
#
# It looks on the PATH and in pyenv. Failing that, uv or conda downloads one into the user's cache.
set -euo pipefail

version=$(<"$(dirname "$0")/../.python-version")
cache=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/hast_jax
conda_prefix=$cache/python$version

# Ends the script if that program is the right Python. Debian's may lack ensurepip, which venv needs.
offer() {
  local check='import ensurepip, sys
if "%d.%d" % sys.version_info[:2] != sys.argv[1]: sys.exit(1)
print(sys.executable)'
  if "$1" -c "$check" "$version" 2>/dev/null; then exit 0; fi
}

has() { command -v "$1" >/dev/null; }

offer_from_uv() {
  if "$1" python install --quiet --no-bin "$version" >&2; then
    offer "$("$1" python find --no-project --system "$version")"
  fi
}

if [[ ${1:-} ]]; then
  offer "$1"
  echo "error: PYTHON=$1 is not Python $version with its venv module. Unset it, or name one." >&2
  exit 1
fi

offer "python$version"
offer python3
for program in "${PYENV_ROOT:-${HOME:-}/.pyenv}/versions/$version"*/bin/python3; do
  offer "$program"
done
offer "$conda_prefix/bin/python3"

# What the downloads print is kept out of sight, since the next way may still work.
log=$cache/python_download.log
mkdir -p "$cache"
echo "Python $version is not on the PATH, so it is being fetched." >&2
{
  if has uv; then offer_from_uv uv; fi
  for conda in micromamba mamba conda; do
    if has "$conda"; then
      "$conda" create --yes --quiet --prefix "$conda_prefix" --override-channels \
        --channel conda-forge "python=$version" >&2 || true
      offer "$conda_prefix/bin/python3"
    fi
  done
  if ! has uv && python3 -m pip install --quiet --upgrade --target "$cache/uv" uv >&2; then
    offer_from_uv "$cache/uv/bin/uv"
  fi
} 2>"$log"

echo "error: Install Python $version from python.org, with its venv module. The download failed; see $log." >&2
exit 1
