#!/bin/bash
# Checks the format of every source file and lints it. Given C or CUDA files, runs only clang-tidy
# on them. First: pip install -r tools/lint-requirements.txt
set -euo pipefail
cd "$(dirname "$0")/.."

packages=$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
c_flags=(
    -std=c23 -Wall -Wextra -Wshadow -D_GNU_SOURCE -DPy_LIMITED_API=0x030B0000
    -Icsrc -Isrc/gpubuf/include
    -isystem "$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')"
    -isystem "$packages/numpy/_core/include"
    -isystem "$packages/nvidia/cuda_runtime/include"
)
cuda_flags=(
    -x cuda -std=c++20 -Wall -Wextra -Icsrc -include tools/nvrtc_builtins.h
    --cuda-device-only --cuda-gpu-arch=sm_90 -nocudainc -nocudalib --cuda-path=/nonexistent
)

# Lints those of the files on standard input that end in .$1, with the remaining arguments as flags.
tidy() {
    sed -n "/\.$1\$/p" | xargs -P "$(nproc)" -I{} clang-tidy --quiet {} -- "${@:2}"
}

if (($# == 0)); then
    mapfile -t files < <(find csrc docs src tests tools -name '*.[ch]' -o -name '*.cu')
    ruff check
    ruff format --check
    mypy
    clang-format --dry-run -Werror "${files[@]}"
    set -- "${files[@]}"
fi
printf '%s\n' "$@" | tidy cu "${cuda_flags[@]}"
printf '%s\n' "$@" | tidy c "${c_flags[@]}"
