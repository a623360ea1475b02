"""A small process beside each worker, for what the worker cannot do while it is stuck or dead.

C code that holds the GIL stops every thread of the worker, also the one that renews leases. The
standby then renews them, for as long as the worker is neither dead nor frozen and one of its jobs
is within its timeout. When the worker dies, the standby ends its handlers' programs.
"""
