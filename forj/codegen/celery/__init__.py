"""`forj import:celery`: rewrites Celery tasks as jobs, where that can be done exactly.

A task moves with all its callers and its schedule, or it stays as it is. So the project works after
each run, and a task that stayed can move in a later one.

sources    the project's files, their names and their constants
settings   the Celery settings that change what a task does
tasks      finds the tasks, and holds what is decided about each
bodies     a task's signature, and what it does with `self`
values     arguments, defaults and results that do not fit their annotations
retries    Celery's retry options
options    the new decorator
calls      `delay`, `apply_async` and every other use of a task
elsewhere  a task's name in a string, lookups by id, and what concerns no one task
beat       the beat schedule
rewrite    runs all of those, and applies their edits
"""
