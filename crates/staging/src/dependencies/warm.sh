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
set -- install -r "$RECIPE/requirements.txt"
if [ -s "$RECIPE/constraints.txt" ]; then set -- "$@" -c "$RECIPE/constraints.txt"; fi
installer=pip
if ! grep -q . "$RECIPE/requirements.txt"; then
    :
elif ! has uv && "$python" -m pip --version >/dev/null 2>&1; then
    "$python" -m pip "$@" --disable-pip-version-check --no-input
else
    # The node's own, for an image that has no installer.
    uv=$(command -v uv || command -v /run/uv) || lacks "neither pip nor uv"
    installer=uv
    "$uv" pip "$@" --python "$python"
fi

{
    echo "${conda:-$installer}"
    "$python" -Ic 'import importlib.metadata, sys
print(sys.version.split()[0])
for package in importlib.metadata.distributions(): print(package.metadata["Name"], package.version)'
} >"$RECIPE/report"
