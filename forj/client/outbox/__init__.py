"""The transactional outbox: jobs wait in a table of the application's database until it commits.

A row holds jobs that are already encoded and have their ids, so sending it twice adds nothing. It
is deleted only once the store has them. Its producer sends it, and workers sweep up the rest.
"""
