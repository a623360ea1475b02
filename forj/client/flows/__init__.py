"""Workflows, as the application sees them. `worker/flows/` runs them against `queues/journals/`.

api       `Flow` and `SyncFlow`, which a handler calls
signals   sends a signal
"""
