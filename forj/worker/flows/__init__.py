"""Runs one attempt at a workflow: replays what its journal has, and goes on until it must wait.

    run        gives the handler its answers, in order, and suspends it when it has none
    tasks      knows whether the handler's asyncio tasks are only waiting for its flow
    replay     matches the handler's calls with the journal's, and adds the new ones
    failures   follows the failures that it is given, to tell which steps a retry may run again
    recorder   stores new calls, and dispatches their steps once
    journals   the store's side, which many workflows share a round trip to

When a step ends, `maintenance/workflow_steps.py` adds that to the journal, which wakes its job.
"""
