#!/bin/bash
# Makes the sdist, and from it the manylinux wheel, and checks both. Needs micromamba.
# Usage: tools/packages.sh FOLDER
set -euo pipefail
folder=$(realpath -m "${1:?usage: tools/packages.sh FOLDER}")
cd "$(dirname "$0")/.."

# memfd_create is the newest function that the core needs. NumPy's wheels ask for this glibc too.
platform=manylinux_2_27_x86_64
max_wheel_bytes=5000000

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The system's compiler would bind the extension to the system's glibc.
micromamba create --quiet --yes --prefix "$scratch/tools" --override-channels -c conda-forge \
    gcc_impl_linux-64=16 sysroot_linux-64=2.28 python=3.11 pip patchelf
export PATH=$scratch/tools/bin:$PATH CC=x86_64-conda-linux-gnu-gcc
unset LIBRARY_PATH CPATH PYTHONPATH
python -m pip install --quiet abi3audit auditwheel build wheel
python -m build --outdir "$scratch/built" .

# That toolchain has the loader search its own folder, which is about to go.
wheel unpack --dest "$scratch/unpacked" "$scratch"/built/*.whl
patchelf --remove-rpath "$scratch"/unpacked/*/gpubuf/_core.abi3.so
wheel pack --dest-dir "$scratch/built" "$scratch"/unpacked/*

auditwheel repair --plat $platform --only-plat --wheel-dir "$scratch/repaired" "$scratch"/built/*.whl
wheel=$(echo "$scratch"/repaired/*.whl)
abi3audit --strict --summary "$wheel"
if (($(stat --format=%s "$wheel") >= max_wheel_bytes)); then
    echo "the wheel has to stay under $max_wheel_bytes bytes" >&2
    exit 1
fi

install --verbose -D --mode=644 --target-directory="$folder" "$scratch"/built/*.tar.gz "$wheel"
