"""The worker: claims jobs, runs their handlers, and stores how they ended.

A job that `forj.client` has stored takes this path:

    fetching/slots       `SlotPool` sees a free slot, and asks a queue's consumer to fill it
    fetching/consumer    `QueueConsumer.exchange` claims the job, under a lease
    execution/attempt    `Attempt.run` decodes the payload, calls the handler, and turns what it
                         returned or raised into a `Settlement`
    fetching/consumer    the next `exchange` stores that settlement, and claims again

`worker.Worker` puts the pieces together, and starts and stops them. It is run by `process/` for
`bin/app worker`, and by `embedded` for `running()`. `harness_worker` takes its place in tests.

Each of these imports only those below it:

    process/       signals, exit, and the supervisor behind `--processes`
    worker         start, drain and close
    watchdog       enforces timeouts, from a thread
    telemetry/     logs and metrics
    health/        liveness, readiness and heartbeats
    leases/        renews the leases of running jobs
    fetching/      claims and settles jobs
    maintenance/   schedules, chains and batches, floating limits, and the outbox
    outcomes/      tells `on_outcome` hooks and Sentry what the store has settled
    execution/     runs one attempt, and stops it
    flows/         replays a workflow, and suspends it
    wiring/        the application's handlers, providers and services
"""
