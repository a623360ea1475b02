"""The values and rules that every other layer shares. Nothing here talks to a store.

    what users declare  declarations, backoff, schedules, cron, controls/
    what handlers use   context, outcomes, errors
    what is stored      records, bounds, serialization/, masking/
    what is generated   manifest, signatures

The other modules are small helpers.
"""
