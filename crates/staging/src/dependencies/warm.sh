# shellcheck shell=sh disable=SC2086,SC2154
# Installs a project's dependencies in a container, and reports the installer, the Python and the packages.
# It comes after install.sh.
cd "$PROJECT" || exit
export PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore UV_BREAK_SYSTEM_PACKAGES=1 UV_COMPILE_BYTECODE=1
unset UV_LOCKED UV_FROZEN
has() { command -v "$1" >/dev/null; }
lacks() { echo "trainyard: the image has $1"; exit 1; }

if [ "$TRAINYARD_KIND" = conda ]; then
    if has micromamba; then conda=micromamba; elif has conda; then conda=conda; else lacks "neither micromamba nor conda"; fi
    create_conda "$PREFIX" $conda
    PATH=$PREFIX/bin:$PATH
fi

python=$(command -v python || command -v python3) || lacks "no Python"
# The node's uv, at /run/uv, is used only for a file that pip cannot read, or in an image that has no installer.
uv=$(command -v uv) || uv=
"$python" -m pip --version >/dev/null 2>&1 && has_pip=1
case $TRAINYARD_KIND:${has_pip:-} in
uv.lock:* | pyproject.toml:* | *:) if [ -z "$uv" ] && /run/uv --version >/dev/null 2>&1; then uv=/run/uv; fi ;;
esac
[ -n "$uv${has_pip:-}" ] || [ ! -s "$recipe/requirements.txt" ] || lacks "neither pip nor uv"

if [ -n "$uv" ] && [ "$TRAINYARD_KIND" = uv.lock ]; then
    UV_PROJECT_ENVIRONMENT=$("$python" -c 'import sys; print(sys.prefix)') \
        "$uv" sync --frozen --inexact --no-install-project --python "$python" $TRAINYARD_ARGUMENTS
else
    install_recipe
fi

{
    installer=${uv:+uv}
    echo "${conda:-${installer:-pip}}"
    "$python" -Ic 'import os, sys
print(sys.version.split()[0])
for name in (name for folder in sys.path if os.path.isdir(folder) for name in os.listdir(folder)):
    if name.endswith(".dist-info"): print(*name[:-10].rsplit("-", 1))'
} >"$recipe/report"
