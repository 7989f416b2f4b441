# shellcheck shell=bash
# Sourced by the other scripts. They print their result on stdout, and all else on stderr.

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${WARMBUNK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/warmbunk}
mkdir -p "$cache"
cache=$(cd "$cache" && pwd)
export root cache

say() { printf '%s\n' "$*" >&2; }

die() {
    say "error: $1"
    say "hint: $2"
    exit 1
}

has() { command -v "$1" >/dev/null; }

# apt_install WHAT PACKAGE...: installs Debian's packages, or fails and says that WHAT is missing.
apt_install() {
    local what=$1 as_root=()
    shift
    has apt-get || die "$what is missing" "install it; on Debian the packages are: $*"
    if [ "$(id -u)" != 0 ]; then
        has sudo || die "$what is missing" "run as root: apt-get install $*"
        as_root=(sudo)
    fi
    say "Installing $*"
    # One dead source among the user's need not stop this.
    "${as_root[@]}" apt-get update -qq >&2 || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "$@" >&2 ||
        die "$what is missing, and could not be installed" "run as root: apt-get install $*"
}

# need COMMAND PACKAGE...: installs the packages, unless the command is there.
need() { has "$1" || apt_install "$@"; }

# download URL FILE. The file appears only once it is whole.
download() {
    has wget || need curl curl ca-certificates
    if has curl; then
        curl --fail --location --retry 3 --connect-timeout 20 --progress-bar --output "$2.part" "$1" ||
            return
    else
        wget --quiet --show-progress --tries 3 --timeout 20 --output-document "$2.part" "$1" || return
    fi
    mv "$2.part" "$2"
}

# cached_python ARGUMENT...: runs Python in a virtual environment of the cache.
cached_python() {
    if ! "$cache/python/bin/python" -m pip --version >/dev/null 2>&1; then
        python3 -c 'import ensurepip' 2>/dev/null ||
            apt_install "Python's venv" python3-venv ca-certificates
        python3 -m venv --clear "$cache/python" || return
    fi
    "$cache/python/bin/python" "$@"
}

# conda_create FOLDER SPEC: installs a package of conda-forge with whichever conda tool is there,
# or else with py-rattler, the conda project's library.
conda_create() {
    local tool
    rm -rf "$1"
    say "Installing $2 from conda-forge"
    for tool in micromamba mamba conda; do
        if has "$tool"; then
            "$tool" create --yes --quiet --prefix "$1" --override-channels -c conda-forge "$2" >&2
            return
        fi
    done
    cached_python -m pip install --quiet py-rattler==0.28.0 >&2 &&
        cached_python "$root/scripts/conda_create.py" "$1" "$2" >&2
}

# Puts Node 20 or later and npm on PATH, from conda-forge if need be. Debian 12's own is too old.
need_node() {
    has_node || PATH=$cache/node/bin:$PATH
    has_node || conda_create "$cache/node" "nodejs 20.*" ||
        die "Node 20 is missing, and could not be installed" "put node and npm on PATH"
}

has_node() { has npm && node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)'; }
