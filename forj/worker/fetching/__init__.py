"""Claims jobs for free slots, and reports their outcomes to the store.

slots      decides when to claim, from which queue, and how many; starts the attempts
consumer   makes the calls to one queue's store, and holds the claimed jobs
listener   hears from a store that a queue has new jobs
outages    logs when a store goes down and comes back
burst      finds when the queues are empty, for `--burst`
"""
