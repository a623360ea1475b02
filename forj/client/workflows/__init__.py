"""Chains and batches: jobs that are dispatched when other jobs end.

When such a job ends, its store records a `Continuation` in the same write. A worker then takes it
(`worker/maintenance/continuations.py`), and calls back into this package:

    chains          builds a chain, and makes each next step from the last one's result
    chain_record    how far a chain has come, so that it can be found and listed
    chain_handles   the handle that follows a chain from step to step
    batches         builds and dispatches a batch
    batch_record    stores which members have ended, and fires `then` and `on_failure`
    batch_members   finds and cancels the members' jobs
    batch_results   keeps the members' results, and reads them back as `Results`
    batch_handles   a dispatched batch's counts, results and cancellation
    finders         `jobs.chains` and `jobs.batches`
    follow_ups      sends the job that follows exactly once, however often that is tried

SQL reads the records too, so their stored form is in `queues/`: `workflow_records`, `batch_states`.
"""
