"""Whether a worker is live and ready, and how others find that out.

presence   one worker's own health, and its heartbeats to its queues
sockets    the Unix sockets on which `bin/app health` asks each process
memory     whether the process has outgrown `--max-memory`
reports    combines several processes' answers into one verdict
"""
