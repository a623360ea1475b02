"""A backend for Django's tasks API, and for its backport django-tasks.

A task is stored as a job that has the task's module path for its name.

backend     `TaskBackend`: what Django calls
libraries   `django.tasks` and `django_tasks` behind one set of names
wiring      finds the project's forj app
calls       what is stored for a task
enqueueing  stores it, after the commit if a transaction is open
lookup      from a stored name to its task, and to nothing else
results     from a stored job to a `TaskResult`
running     the handler that a worker runs, and the signals that it sends
checks      Django's system checks
"""
