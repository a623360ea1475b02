"""Queues as the layers above see them: from a logical name to a store and a physical name.

    settings, dotenv   read `QUEUE_URL` and the other settings
    manager            gives each `Queue`, with its `jobs`, `kv` and `inspector`
    store, inline      let coroutines call a driver, whose methods block
    paging             reads a queue's jobs, page by page
    reach              warns of a store that other processes or hosts cannot see
    trimming           paces the removal of old jobs
    waits              says why a job has not started
    journals/          reads and writes the entries of a workflow's journal
    unsent_jobs        the stored form of a job that is to be dispatched later

These are kept in a queue's key-value store, written by workers and read by operators:

    heartbeats         which workers are alive
    throughput         how many attempts they have ended
    timings            the same for each job's name, with how long they waited and ran
    schedule_states    how far each declared schedule has fired, and whether it is paused
    workflow_records   where chains and batches are, by their ids, and for how long
    batch_states       which of a batch's members have ended, and how
"""
