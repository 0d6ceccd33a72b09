# shellcheck shell=sh
# Installs a project's dependencies in a container, and reports the installer, the Python and the packages.
set -e
cd "$PROJECT"
export PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore UV_BREAK_SYSTEM_PACKAGES=1 UV_LINK_MODE=copy UV_COMPILE_BYTECODE=1
has() { command -v "$1" >/dev/null; }
lacks() { echo "trainyard: the image has $1"; exit 1; }

if [ -n "$PREFIX" ]; then
    if has micromamba; then
        conda=micromamba
        micromamba create --yes --prefix "$PREFIX" --file "$RECIPE/environment.yml"
    elif has conda; then
        conda=conda
        CONDA_ALWAYS_YES=true conda env create --prefix "$PREFIX" --file "$RECIPE/environment.yml"
    else
        lacks "neither micromamba nor conda"
    fi
    PATH=$PREFIX/bin:$PATH
fi

python=$(command -v python || command -v python3) || lacks "no Python"
# The node's own is for a file that only uv understands, and for an image that has no installer.
uv=$(command -v uv) || uv=
case $FILE in
uv.lock | pyproject.toml) wants_uv=1 ;;
*) "$python" -m pip --version >/dev/null 2>&1 || wants_uv=1 ;;
esac
if [ -z "$uv" ] && [ -n "${wants_uv:-}" ] && /run/uv --version >/dev/null 2>&1; then uv=/run/uv; fi

set --
if [ -s "$RECIPE/constraints.txt" ]; then set -- -c "$RECIPE/constraints.txt"; fi
if [ -n "$uv" ] && [ "$FILE" = uv.lock ]; then
    for name in $LEFT_OUT; do set -- "$@" "--no-install-package=$name"; done
    UV_PROJECT_ENVIRONMENT=$("$python" -c 'import sys; print(sys.prefix)') \
        "$uv" sync --frozen --inexact --no-install-project --python "$python" "$@"
elif [ -n "$uv" ] && [ "$FILE" = pyproject.toml ]; then
    "$uv" pip install --python "$python" -r pyproject.toml "$@"
elif ! grep -q . "$RECIPE/requirements.txt"; then
    :
elif [ -n "$uv" ]; then
    "$uv" pip install --python "$python" -r "$RECIPE/requirements.txt" "$@"
else
    "$python" -m pip --version >/dev/null 2>&1 || lacks "neither pip nor uv"
    "$python" -m pip install --disable-pip-version-check --no-input -r "$RECIPE/requirements.txt" "$@"
fi

{
    installer=${uv:+uv}
    echo "${conda:-${installer:-pip}}"
    "$python" -Ic 'import os, sys
print(sys.version.split()[0])
for name in (name for folder in sys.path if os.path.isdir(folder) for name in os.listdir(folder)):
    if name.endswith(".dist-info"): print(*name[:-10].rsplit("-", 1))'
} >"$RECIPE/report"
