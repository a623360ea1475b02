"""The transactional outbox: jobs wait in a table of the application's database until it commits.

A row holds jobs that are already encoded and have their ids, so sending it twice adds nothing. It
is deleted only once the store has them. Its producer sends it after the commit, and workers sweep
up the rest (`worker/maintenance/outbox.py`).

    outgoing   the producer's side: `prepare` before the commit, and `send_committed` after it
    entries    what one row holds
    sender     pushes entries to their stores, for producers and workers alike
    table      what the Django and SQLAlchemy integrations implement
"""
