# shellcheck shell=bash disable=SC2034
# What the scripts in this folder have in common. Sourced, not run.
set -euo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
venv=$root/.venv
lock=$root/requirements.lock

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s\n' "$*" >&2
  exit 1
}

# Installs Debian packages if that needs no password. Otherwise it prints the command, and fails.
install_packages() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
  if [ "$(id -u)" != 0 ]; then
    apt=(sudo -n "${apt[@]}")
  fi
  if "${apt[@]}" --version >/dev/null 2>&1; then
    say "Installing $*"
    # One unreachable source fails the update, though the others may have what we need.
    "${apt[@]}" update >&2 || true
    "${apt[@]}" install -y --no-install-recommends "$@" >&2 </dev/null && return
  fi
  say "Could not install $*. On Debian or Ubuntu, run: sudo apt-get install $*"
  return 1
}

# want PROGRAM[:PACKAGE]... Goes on without those that it cannot get, since whatever needs one says so itself.
want() {
  local each packages=()
  for each in "$@"; do
    command -v "${each%:*}" >/dev/null || packages+=("${each#*:}")
  done
  [ ${#packages[@]} = 0 ] || install_packages "${packages[@]}" || true
}

# pip_install ENVIRONMENT ARGUMENT... Most of githubkit is never imported, so compiling it would only be slow.
pip_install() {
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "${@:2}" >&2
}
