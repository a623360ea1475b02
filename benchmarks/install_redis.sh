#!/bin/sh
# ChasquiMQ needs Redis 8.6 or later. This installs one from conda-forge, for the benchmark alone.
set -eu

own="${XDG_CACHE_HOME:-$HOME/.cache}/forj/peers/redis"
[ -x "$own/bin/redis-server" ] && exit
if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    "$conda" create --quiet --yes --prefix "$own" --channel conda-forge redis-server=8.8 >/dev/null
else
    echo "Without micromamba, this uses the redis-server on PATH. ChasquiMQ needs 8.6 or later." >&2
fi
