"""A producer that sends signals, prints those that it has sent, and is killed during the last.

Its first argument says how many seconds into that one. The others are "job,workflow,vote".
"""

import os
import signal
import sys
import threading
from contextlib import suppress

import forj
from storm.flows import VOTE
from storm.wiring import SyncJobs

jobs, (delay, *ballots) = SyncJobs(), sys.argv[1:]


def send(ballot: str) -> None:
    job, workflow, vote = ballot.split(",")
    while True:
        with suppress(forj.QueueUnavailable):
            with suppress(forj.JobEnded, forj.JobNotFound):  # the audit says why
                getattr(jobs, job).handle(workflow).signal(VOTE, int(vote), id=vote)
            return


for ballot in ballots[:-1]:
    send(ballot)
    print(ballot, flush=True)
threading.Timer(float(delay), os.kill, (os.getpid(), signal.SIGKILL)).start()
send(ballots[-1])
