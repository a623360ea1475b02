#!/bin/sh
# A tour of the shop on SQLite: a success, a retry, a permanent failure and a report.
set -eu
cd "$(dirname "$0")"
export QUEUE_URL=sqlite:///var/demo/jobs.db SHOP_DATA="$PWD/var/demo"
rm -rf var/demo
mkdir -p var/demo

# Every command notes on stderr that a SQLite queue is local. The tour leaves that to `about`.
show() {
    printf '\n$ %s\n' "$*" >&2
    status=0
    "$@" 2>var/demo/stderr || status=$?
    sed '/^note: .* local to this host/d' var/demo/stderr >&2
    return "$status"
}

show forj generate
show ./bin/app job:dispatch emails:welcome --payload '{"user_id": 1, "email": "one@example.com"}'
retried=$(show ./bin/app job:dispatch emails:welcome --payload '{"user_id": 2, "email": "two@greylist.example"}')
echo "$retried"
show ./bin/app job:dispatch emails:welcome --payload '{"user_id": 3, "email": "not an address"}'
show ./bin/app job:dispatch reports:generate --payload '{"month": "2026-03", "email": "owner@example.com"}'
show ./bin/app worker --burst
show ./bin/app job:show "$retried"
show ls var/demo/outbox var/demo/reports
show ./bin/app about
