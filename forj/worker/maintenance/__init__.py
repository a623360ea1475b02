"""A worker's background work, besides running jobs.

runner            takes a queue's maintenance tasks from its store, for the next three
continuations     moves chains and batches on when their jobs end
floating_limits   asks the application for each floating limit's new size
stored_schedules  fires the schedules that were set at run time
scheduler         fires the declared ones
ticks             decides which of a schedule's ticks fire, for both
outbox            sends the outbox rows that their producers did not
"""
