#!/bin/sh
# Runs the tests that lean on libraries or on Python itself, at one end of the supported versions.
# The rest try forj's own logic against failing servers, which `make test` has done.
# To run fewer: make test-newest TESTS=tests/cli
set -eu

NEWEST_PYTHON=3.15
LEAST_SQLITE=3.32

LIBRARY_TESTS="tests/cli tests/codegen tests/core tests/dashboard tests/integrations tests/ops
    tests/query tests/queues tests/test_testing.py tests/worker/telemetry
    tests/worker/execution/test_tracing.py tests/worker/maintenance/test_scheduler.py
    tests/drivers/test_conformance.py tests/drivers/test_turns.py tests/drivers/test_indexes.py
    tests/drivers/postgres/test_schema.py tests/drivers/postgres/test_transactions.py
    tests/drivers/postgres/test_urls.py tests/drivers/redis/test_connections.py
    tests/drivers/redis/test_security.py tests/drivers/redis/test_urls.py"

venv="$PWD/.venv-$1"
cache="${XDG_CACHE_HOME:-$HOME/.cache}/forj"

# from_conda FOLDER FILE-THAT-IT-GIVES ARGUMENTS...
from_conda() {
    [ -e "$1/$2" ] && return
    folder=$1
    shift 2
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "This run needs $1 from conda-forge. Install micromamba, and run it again." >&2
        exit 1
    fi
    "$conda" create --quiet --yes --prefix "$folder" --channel conda-forge "$@" >/dev/null
}

# install PYTHON RESOLUTION
install() {
    "$1" -m venv --clear "$venv"
    .venv/bin/uv pip install --quiet --python "$venv" --resolution "$2" --editable ".[dev]"
}

run() {
    "$venv/bin/pytest" --numprocesses 4 --dist loadgroup "$@"
}

lowest() {
    install .venv/bin/python lowest-direct
    # Django has had a pool only since 5.1.
    run ${TESTS:-$LIBRARY_TESTS} -k "not djangos_pool"

    sqlite="$cache/sqlite-$LEAST_SQLITE"
    from_conda "$sqlite" bin/sqlite3 "sqlite=$LEAST_SQLITE" --no-deps
    # A Python that was built for a newer SQLite names functions of it that forj never calls.
    site=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    echo 'import os, sys; sys.setdlopenflags(os.RTLD_LAZY)' >"$site/lazy_binding.pth"
    export LD_LIBRARY_PATH="$sqlite/lib" DYLD_LIBRARY_PATH="$sqlite/lib"
    "$venv/bin/python" -c "import sqlite3; assert sqlite3.sqlite_version.startswith('$LEAST_SQLITE.')"
    run --ignore tests/drivers/postgres --ignore tests/drivers/redis \
        tests/drivers tests/client tests/stored/test_formats.py -k "sqlite or corruption"
}

newest() {
    python="$cache/python-$NEWEST_PYTHON"
    from_conda "$python" bin/python "python=$NEWEST_PYTHON"
    install "$python/bin/python" highest
    # The tests of tasks take each library that is there, and only this run has Django's own.
    "$venv/bin/python" -c "import django.tasks"
    run ${TESTS:-$LIBRARY_TESTS tests/client tests/worker}
}

"$1"
