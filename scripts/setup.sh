# shellcheck shell=bash
# What the scripts share. All that they make stays in this checkout, and Git ignores it.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export PIP_DISABLE_PIP_VERSION_CHECK=1

WHEEL_TAG=manylinux_2_28
ZIG=0.15.2

step() {
    printf '\n==> %s\n' "$*"
}

fail() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# find_python MINOR: prints a Python of at least version 3.MINOR that can make environments.
find_python() {
    local python
    for python in python3 python3.{12,13,14,11} "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.*/bin/python3; do
        if "$python" -c "import ensurepip, sys; sys.exit(sys.version_info < (3, $1))" 2>/dev/null; then
            "$python" -c 'import sys; print(sys.executable)'
            return
        fi
    done
    return 1
}

# environment FOLDER PYTHON REQUIREMENTS...: makes a virtual environment if needed, and fills it.
environment() {
    local folder=$1 python=$2
    shift 2
    "$folder/bin/python" -m pip --version >/dev/null 2>&1 || "$python" -m venv --clear "$folder"
    # Most modules are never imported, and compiling them all is half of pip's time.
    "$folder/bin/python" -m pip install --quiet --no-compile "$@"
}

# Builds the wheel into dist/, as `pip install .` would but for the linker. Zig links against
# glibc 2.28 whatever this machine has, so that the wheel serves any Linux of 2018 or later.
build_wheel() {
    step "Building the wheel (the first build takes some minutes)"
    environment .venv "$PYTHON" "maturin>=1.9,<2" cffi "ziglang==$ZIG"
    "$PYTHON" scripts/licences.py >LICENSE-THIRD-PARTY
    rm -f dist/fusee-*.whl
    PATH=$PWD/.venv/bin:$PATH \
        CARGO_ZIGBUILD_CACHE_DIR=$PWD/target/zig ZIG_GLOBAL_CACHE_DIR=$PWD/target/zig \
        MATURIN_PEP517_ARGS="--locked --zig --compatibility $WHEEL_TAG" \
        python -m pip wheel --verbose --no-build-isolation --no-deps --wheel-dir dist .
}

# install_wheel FOLDER: installs the wheel, in place of any earlier build of the same version.
install_wheel() {
    environment "$1" "$PYTHON" --force-reinstall --no-deps dist/fusee-*.whl
    environment "$1" "$PYTHON" dist/fusee-*.whl
}

# Installs NVIDIA's ptxas, nvlink, fatbinary and cuobjdump into .venv, and tells the tests where.
fetch_cuda_tools() {
    step "Fetching NVIDIA's assembler and its companions"
    environment .venv "$PYTHON" --no-deps "nvidia-cuda-nvcc>=13,<14" "nvidia-cuda-cuobjdump>=13,<14"
    FUSEE_TEST_PTXAS=$(find "$PWD/.venv" -type f -name ptxas -print -quit)
    [[ -n $FUSEE_TEST_PTXAS ]] || fail "the nvidia-cuda-nvcc package has no ptxas"
    export FUSEE_TEST_PTXAS
}

# Whether Debian's LLVM 19 is here, with which the tests make and bundle code for AMD's GPUs.
has_llvm() {
    [[ -x /usr/lib/llvm-19/bin/clang-offload-bundler && -x /usr/lib/llvm-19/bin/ld.lld ]]
}

cargo --version >/dev/null || fail "Fusee is built with Rust, and there is no working cargo on the PATH"
PYTHON=$(find_python 11) || fail "Fusee needs Python 3.11 or newer, with its venv module"
