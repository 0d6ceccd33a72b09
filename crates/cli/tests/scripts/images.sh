#!/usr/bin/env bash
# Makes two images from this host's own files: bb.tar has BusyBox alone, and py.tar also bash, Python and pip.
set -euo pipefail
root=$(mktemp -d -p .)
chmod 755 "$root"
mkdir "$root"/{bin,etc,tmp}

add() {
    for program in "$@"; do
        { ldd "$program" 2>/dev/null || true; } | { grep -o '/[^ ]*' || true; } | xargs cp -Lu --parents -t "$root" "$program"
    done
}

add /bin/busybox
for name in $(/bin/busybox --list); do [ -e "$root/bin/$name" ] || ln -s busybox "$root/bin/$name"; done
tar -C "$root" -cf bb.tar .

library=$(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))')
add /bin/bash /usr/bin/python3 "$library"/lib-dynload/*.so
# What the node's uv needs in order to run there.
ldd "$UV" | grep -o '/[^ ]*' | xargs cp -Lu --parents -t "$root"
tar -c --exclude=test --exclude='config-*' --exclude=__pycache__ -C / "${library#/}" | tar -x -C "$root"
/usr/bin/python3 -m zipfile -e /usr/share/python-wheels/pip-*.whl "$root/usr/lib/python3/dist-packages"
tar -C "$root" -cf py.tar .
rm -rf "$root"
