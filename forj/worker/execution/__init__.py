"""Runs one attempt of a claimed job, and stops it when it must.

attempt          start here: from a claimed job, through its handler, to a settlement
environment      what all of a worker's attempts share
middleware       wraps the handler's call in the application's middleware
threads          runs `def` handlers
settlements      what the store is told of the ending
stopping         stops a handler, at a timeout (see `worker.watchdog`), a cancel or a shutdown
subprocesses     ends the programs that a stopped handler has started
traced_attempt   an attempt inside an OpenTelemetry span
sentry           an attempt inside a Sentry scope, and what Sentry is told of its job
probe            the handler of the built-in job that `bin/app probe` sends
"""
