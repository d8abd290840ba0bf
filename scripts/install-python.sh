#!/bin/sh
# Installs slaterank, with the extra that is named, into .venv at the versions of constraints.txt.
set -eu

find_python() {
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null &&
            return
    done
    echo "slaterank needs Python 3.11, 3.12 or 3.13: install one, or name it with PYTHON=..." >&2
    exit 1
}

if [ "$(uname -s)" = Darwin ]; then
    processor=$(uname -m) macos=$(sw_vers -productVersion)
    if [ "$processor" != arm64 ] || [ "${macos%%.*}" -lt 14 ]; then
        echo "PyTorch needs Apple silicon (not Rosetta) and macOS 14 or newer, and this is" \
            "macOS $macos on $processor: use such a Mac, or Linux in a virtual machine." >&2
        exit 1
    fi
fi

if [ ! -x .venv/bin/uv ]; then
    find_python
    "$python" -m venv .venv
    .venv/bin/python -m pip install --quiet --constraint constraints.txt uv
fi

install() {
    .venv/bin/uv pip install --python .venv --constraint constraints.txt "$@"
}

# uv does not read pip's settings. A CPU build of torch in one of pip's folders saves 3 GB.
export UV_DEFAULT_INDEX="${UV_DEFAULT_INDEX:-${PIP_INDEX_URL:-}}"
for folder in ${PIP_FIND_LINKS:-}; do
    install --quiet --no-index --no-deps --find-links "$folder" torch 2>/dev/null && break
done

install --compile-bytecode --editable ".[$1]"
