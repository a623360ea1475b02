"""Renews the leases of running jobs. A job whose lease runs out goes to another worker.

Nothing here takes a lease back. The store does that in any worker's next exchange: see `Job.lose`
in `drivers/sql/transitions.py`, and `lose` in Redis's `transitions.lua`.

renewer    a thread for each store, which works even while a handler blocks the event loop
standby/   a second process, which works even while C code holds the GIL
"""
