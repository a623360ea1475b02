"""Connects a worker to the application, through the registry that `forj generate` wrote.

registry        the types of that registry
drift           loads it, and refuses one that is out of date
application     opens and closes the providers and services
handlers        a job's handler, bound to its providers
provider_host   the task in which app-scoped providers live
scopes          what generated code opens providers in
django          sets Django up, and manages its database connections
"""
