"""Tells `@forj.on_outcome` hooks and Sentry how attempts have ended, once the store has settled.

reporter   start here: takes each exchange's news, and passes it on in the background
endings    works out what really became of a job, which only the store may know
hooks      calls the hooks, and outlasts their errors and hangs
"""
