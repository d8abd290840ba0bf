#!/bin/sh
# Installs slaterank, with the extra that is named, into .venv at the versions of constraints.txt.
set -eu

if [ "$(uname -s)" = Darwin ]; then
    processor=$(uname -m) macos=$(sw_vers -productVersion)
    if [ "$processor" != arm64 ] || [ "${macos%%.*}" -lt 14 ]; then
        echo "PyTorch needs Apple silicon (not Rosetta) and macOS 14 or newer, and this is" \
            "macOS $macos on $processor: use such a Mac, or Linux in a virtual machine." >&2
        exit 1
    fi
fi

# uv finds the Python that `.python-version` names, or downloads it.
wanted=$(cat .python-version)
if [ ! -x .venv/bin/uv ] || [ ! -d ".venv/lib/python$wanted" ]; then
    starter=$(mktemp -d)
    trap 'rm -rf "$starter"' EXIT
    "${PYTHON:-python3}" -m venv "$starter"
    "$starter/bin/python" -m pip install --quiet --constraint constraints.txt uv
    "$starter/bin/uv" venv --quiet --clear --python "${PYTHON:-$wanted}" .venv
    cp "$starter/bin/uv" .venv/bin/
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
