"""The producer's side: what the generated `Jobs` and `SyncJobs` stand on.

`jobs.emails_welcome.dispatch(payload)` takes this path:

    jobs        `Job.dispatch` is the call that the application makes
    options     checks `delay=`, `tenant=` and the rest, and fills in the job's defaults
    dispatch    `new_job` encodes the payload, and `Dispatch` pushes the job to `queue.jobs`
    handles     the `Handle` that comes back reads the job's status and result

In between, a worker runs the job: `forj.worker` has that half of the path.

Beside the path:

    clients                     the clients' base classes: `chain`, `batch`, `sql` and `close`
    kinds                       a job's declaration, codecs and queue, in one object
    controls                    a job's unique key and limits, worked out from its payload
    waiting                     the thread that polls for everyone who waits for a result
    steps, workflows/           chains and batches
    schedules/                  schedules that are set at run time
    transactions, connections   `connection=`: a push in the caller's Postgres transaction
    outbox/                     `on_commit`: jobs that wait in the application's own database
    tracing, spans              OpenTelemetry
"""
