"""Read-only SQL over an app's jobs.

DataFusion runs the SQL in a child process (`engine/`), which can be killed whatever it is doing,
and which keeps its hundred megabytes out of the application. This process reads the stores for it.

    run                     one query: checks it, serves the engine's requests, enforces the limits
    process, protocol       the child process, and what passes to and from it
    scans                   the filters that the engine found, and the index that they allow
    streams, jobs, sources  reading the rows of each table from the stores
    columns                 the same for a full scan of `jobs`, without making rows
    views                   the columns of each job's typed view
"""
