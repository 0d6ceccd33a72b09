# shellcheck shell=bash
# Installs what the other scripts need. Sourced from the repository's root.

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

apt_install() {
    local apt=(apt-get -qq -o DPkg::Lock::Timeout=600)
    [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || return
    [ -n "${apt_updated:-}" ] || "${apt[@]}" update || return
    apt_updated=1
    DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null
}

# debian PROGRAM PACKAGE: succeeds if PROGRAM is there, or root can install it.
debian() {
    command -v "$1" >/dev/null || apt_install "$2"
}

# environment NAME CREATE PACKAGE...: makes $target/NAME by calling CREATE with its path, and installs the packages.
# The stamp is written last, so an environment that is half-built or has other packages is built again.
environment() {
    local folder=$target/$1 create=$2
    shift 2
    [ "$(cat "$folder/.packages" 2>/dev/null)" = "$*" ] && return
    echo "preparing $folder" >&2
    rm -rf "$folder" && "$create" "$folder" && "$folder/bin/python" -m pip install -q "$@" && echo "$*" >"$folder/.packages"
}

venv() {
    # Debian's Python comes without the part that installs pip.
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    python3 -m venv "$1"
}

# conda_program PROGRAM: succeeds if PROGRAM is there, or micromamba can put it under $target.
conda_program() {
    export PATH=$PATH:$target/$1/bin
    command -v "$1" >/dev/null || micromamba create -y -q -p "$target/$1" -c conda-forge "$1" >/dev/null
}
