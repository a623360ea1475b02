"""The Postgres store: the shared SQL, under an advisory lock on the queue.

A push and a renewal are stored functions that take no such lock, so that a push can run in an
application's transaction, and a frozen worker cannot cost the others their leases. Outside such a
transaction, a push of jobs with limits does take it, in order to park those that must wait.
"""
