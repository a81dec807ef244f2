#!/bin/bash
# Installs gpubuf in each way that a user can, and tests the wheel on other Pythons and NumPys.
# Usage: tools/try_packages.sh FOLDER, which tools/packages.sh has filled from this commit
set -euo pipefail
folder=$(realpath "${1:?usage: tools/try_packages.sh FOLDER}")
sdist=$(echo "$folder"/*.tar.gz)
wheel=$(echo "$folder"/*.whl)
checkout=$(realpath "$(dirname "$0")/..")

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

sdist_holds_the_sources_alone() {
    local generated='/$|^$|^PKG-INFO$|^setup\.cfg$|^src/gpubuf\.egg-info/'
    diff <(tar --list --file "$sdist" | cut -d/ -f2- | grep -Ev "$generated" | sort) \
        <(git -C "$checkout" ls-files -- ':!.ci' ':!.gitignore' | sort)
}

from_git() {
    python3 -m venv git
    git/bin/pip install "git+file://$checkout"
    git/bin/python -m gpubuf
}

# Where a toolkit is installed this is the offline build, since the wheel came from the other.
# pip would cache the build under the name of the file, whatever that comes to hold.
from_sdist() {
    python3 -m venv sdist
    if [[ -d ${CUDA_HOME:-/usr/local/cuda} ]]; then
        sdist/bin/pip install "setuptools>=77" "numpy>=2"
        sdist/bin/pip install --no-cache-dir --no-build-isolation --no-index "$sdist"
    else
        sdist/bin/pip install --no-cache-dir "$sdist"
    fi
    sdist/bin/python -m gpubuf
}

# Takes a version of Python and a requirement for NumPy.
test_wheel() {
    local python=$scratch/$1/bin/python
    "$python" -m pip install "${wheel}[test]" "$2"
    "$python" -m gpubuf
    cd "$checkout/tests"
    local pytest=("$python" -m pytest -q -p no:cacheprovider)
    "${pytest[@]}" --backend=cpu --ignore=test_{benchmarks,planner,soak}.py
    # Of the paths that need a driver, those that lean on the interpreter or on NumPy.
    "${pytest[@]}" --backend=fake exchange cuda/test_{fork_and_exit,pending_futures}.py \
        test_{buffer_protocol,casting,docs,dtypes,futures,lifetimes,map,pickle,to_numpy}.py
}

oldest() { test_wheel 3.11 numpy==2.0.0; }
newest() { test_wheel 3.12 numpy; }

# Runs functions at the same time, and shows the output of each in one piece.
side_by_side() {
    local -A pids
    local name status=0
    for name; do
        "$name" >"$name.log" 2>&1 &
        pids[$name]=$!
    done
    for name; do
        local outcome=passed
        wait "${pids[$name]}" || outcome=FAILED status=1
        cat "$name.log"
        echo "$name: $outcome"
    done
    return $status
}

sdist_holds_the_sources_alone
side_by_side from_git from_sdist
for version in 3.11 3.12; do
    micromamba create --quiet --yes --prefix "$scratch/$version" --override-channels \
        -c conda-forge "python=$version" pip
done
side_by_side oldest newest
