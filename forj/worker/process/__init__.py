"""A worker as a process of its own, as `bin/app worker` runs it.

main         runs one worker, and exits with the right status
signals      hears SIGTERM and SIGINT, and ends an exit that hangs
supervisor   keeps several such processes running, for `--processes`
child, link  the two ends of the socket between a supervisor and one process
metrics      opens `--metrics-port`, in a lone worker or in a supervisor
"""
