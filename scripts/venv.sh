#!/bin/sh
# Bring .venv up to date for one purpose: demo, test or bench. PYTHON may name the interpreter.
set -eu
cd "$(dirname "$0")/.."
purpose=$1
pinned=$(cat .python-version)

if [ "$purpose" = demo ]; then
    suits="sys.version_info >= tuple(map(int, '$pinned'.split('.')))"
    need="Tercet needs Python $pinned or later"
else
    suits="'%d.%d' % sys.version_info[:2] == '$pinned'"
    need="The tests need Python $pinned, the latest that onnxruntime is built for"
fi

# Print the interpreter that a command starts, if its version suits.
interpreter() {
    "$1" -c "import sys; print(sys.executable) if $suits else sys.exit(1)" 2>/dev/null
}

find_python() {
    for name in ${PYTHON:+"$PYTHON"} "python$pinned" python3 python3.15 python; do
        # Here pyenv obeys .python-version, so its other interpreters answer only from another folder.
        interpreter "$name" && return
        (cd / && interpreter "$name") && return
    done
    return 1
}

# An environment is stale if its Python has gone or does not suit, or if the checkout has moved.
if ! interpreter .venv/bin/python >/dev/null || [ "$(cat .venv/home 2>/dev/null)" != "$(pwd -P)" ]; then
    if ! python=$(find_python); then
        echo "$need, and none was found." >&2
        echo "Install it from python.org, or with \`uv python install $pinned\` or \`pyenv install $pinned\`." >&2
        echo "If it is not on your PATH, add PYTHON=/path/to/python to the make command." >&2
        exit 1
    fi
    echo "Making .venv with $python."
    "$python" -m venv --clear .venv
    pwd -P >.venv/home
fi

installed=.venv/installed-$purpose
if ! cmp -s pyproject.toml "$installed"; then
    echo "Installing into .venv. The first time, that takes a few minutes."
    case $purpose in
    demo) .venv/bin/python -m pip install --quiet -e . ;;
    *)
        .venv/bin/python -m pip install --quiet uv # which installs the rest twice as fast
        .venv/bin/uv pip install --quiet --python .venv -e ".[detection,onnx,policy]" --group "$purpose"
        ;;
    esac
    cp pyproject.toml "$installed"
fi
