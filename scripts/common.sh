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

# download URL FILE. The file appears only once it is whole.
download() {
    if has curl; then
        curl --fail --location --retry 3 --progress-bar --output "$2.part" "$1" || return
    elif has wget; then
        wget --quiet --show-progress --output-document "$2.part" "$1" || return
    else
        die "neither curl nor wget is installed" "install one of them"
    fi
    mv "$2.part" "$2"
}
