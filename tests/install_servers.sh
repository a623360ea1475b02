#!/bin/sh
# Installs the server programs that the tests start, where they are missing.
set -eu

# need PROGRAM APT-PACKAGE OTHER-PACKAGE
need() {
    command -v "$1" >/dev/null && return
    if command -v apt-get >/dev/null; then
        install="apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $2"
    elif command -v dnf >/dev/null; then
        install="dnf install -y $3"
    elif command -v apk >/dev/null; then
        install="apk add $3"
    elif command -v brew >/dev/null; then
        echo "The tests need $1; running: brew install $3"
        brew install "$3"
        return
    else
        echo "The tests need $1. Install it, put it on PATH, and run them again." >&2
        exit 1
    fi
    echo "The tests need $1; running: $install"
    if [ "$(id -u)" = 0 ]; then
        sh -c "$install" >/dev/null
    elif ! sudo -n sh -c "$install" >/dev/null; then
        echo "That needs root. Type this, and run the tests again: sudo sh -c '$install'" >&2
        exit 1
    fi
}

need redis-server redis-server redis
ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || need initdb postgresql postgresql
[ -x /usr/sbin/pgbouncer ] || need pgbouncer pgbouncer pgbouncer
need openssl openssl openssl
need ps procps procps
command -v chromium-browser >/dev/null || need chromium chromium chromium
[ "$(uname)" != Linux ] || need systemd-analyze systemd systemd

# Older distributions have no Valkey. There it comes from conda-forge, into a folder of our own.
own="${XDG_CACHE_HOME:-$HOME/.cache}/forj/servers"
if ! command -v valkey-server >/dev/null && [ ! -x "$own/bin/valkey-server" ]; then
    if conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "The tests need valkey-server; installing it from conda-forge in $own"
        "$conda" create --quiet --yes --prefix "$own" --channel conda-forge valkey-server >/dev/null
    elif ! (need valkey-server valkey-server valkey) || ! command -v valkey-server >/dev/null; then
        echo "If this system has no package for Valkey, install micromamba, and type:" >&2
        echo "  micromamba create --yes --prefix '$own' --channel conda-forge valkey-server" >&2
        exit 1
    fi
fi
