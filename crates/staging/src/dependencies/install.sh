# shellcheck shell=sh disable=SC2086,SC2154,SC2030,SC2031
# Functions that install the requirement files in $TRAINYARD_RECIPE into the environment of $python. They use $uv, or pip
# if that is empty.
set -e
recipe=$TRAINYARD_RECIPE
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_INPUT=1 UV_LINK_MODE=copy

run_pip() {
    verb=$1
    shift
    if [ -n "$uv" ]; then "$uv" pip "$verb" --python "$python" "$@"; else "$python" -sm pip "$verb" "$@"; fi
}

# install_list FILE ARGUMENT...: installs a requirements file, and makes uv treat its options as pip would.
install_list() (
    if grep -Eq '^(-i|--index-url)' "$1"; then unset UV_INDEX_URL UV_DEFAULT_INDEX; fi
    if grep -q '^--extra-index-url' "$1"; then export UV_INDEX_STRATEGY="${UV_INDEX_STRATEGY:-unsafe-best-match}"; fi
    if grep -qx -- --pre "$1"; then export UV_PRERELEASE=allow; fi
    list=$1
    shift
    # An older uv fails on these options, and a newer one ignores them.
    if [ -n "$uv" ]; then
        hosts=$(sed -n 's/^--trusted-host[ =]*//p' "$list" | xargs)
        if [ -n "$hosts" ]; then export UV_INSECURE_HOST="$hosts${UV_INSECURE_HOST:+ $UV_INSECURE_HOST}"; fi
        sed -E '/^--(pre|prefer-binary|trusted-host|use-feature|require-hashes)([ =]|$)/d' "$list" >"$recipe/for-uv.txt"
        list=$recipe/for-uv.txt
    fi
    install_constrained -r "$list" "$@"
)

install_constrained() {
    if [ -s "$recipe/constraints.txt" ]; then set -- "$@" -c "$recipe/constraints.txt"; fi
    run_pip install "$@"
}

editables() {
    run_pip list --editable --format=freeze 2>/dev/null | sed 's/==.*//'
}

# Only a build tells what the project's own packages need. They are uninstalled again, since the next job has other code.
install_with_own_packages() {
    editables >"$recipe/editables"
    if ! install_list "$recipe/requirements.txt" -r "$recipe/built.txt"; then
        [ -s "$recipe/requirements.txt" ] || return
        echo "trainyard: trying again with its requirements installed first, which a setup.py may import"
        install_list "$recipe/requirements.txt"
        install_list "$recipe/requirements.txt" -r "$recipe/built.txt" --no-build-isolation
    fi
    for name in $(editables | grep -vxFf "$recipe/editables"); do
        if [ -n "$uv" ]; then run_pip uninstall "$name"; else run_pip uninstall --yes "$name"; fi
    done
}

install_recipe() {
    if [ -n "$uv" ] && [ "$TRAINYARD_KIND" = pyproject.toml ]; then
        install_constrained -r pyproject.toml $TRAINYARD_ARGUMENTS
        return
    fi
    # Neither pip nor uv can tie a requirement to one index, so such packages are installed first.
    for list in "$recipe"/index-*.txt; do
        if [ -e "$list" ]; then (
            unset UV_INDEX UV_EXTRA_INDEX_URL PIP_EXTRA_INDEX_URL
            install_list "$list" --no-deps
        ); fi
    done
    if [ -s "$recipe/built.txt" ]; then
        install_with_own_packages
    elif grep -q '^[^-]\|^-r' "$recipe/requirements.txt"; then
        install_list "$recipe/requirements.txt" $TRAINYARD_NO_DEPS
    fi
}

# create_conda PREFIX PROGRAM...: the program is micromamba or conda.
create_conda() {
    prefix=$1
    shift
    case $*:$TRAINYARD_CONDA_FILE in
    *micromamba:*) set -- "$@" create --always-copy ;;
    *.yml) set -- "$@" env create ;;
    *) set -- "$@" create ;;
    esac
    CONDA_ALWAYS_COPY=true CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$@" --prefix "$prefix" --file "$TRAINYARD_CONDA_FILE"
    # A lock file or a list may lack pip.
    if [ -x "$prefix/bin/python" ] && ! "$prefix/bin/python" -sm pip --version >/dev/null 2>&1; then
        "$prefix/bin/python" -sm ensurepip >/dev/null
    fi
}
