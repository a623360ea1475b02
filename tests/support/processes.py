"""Watching and freezing processes."""

import os
import signal
import subprocess


def freeze(child):
    """A signal only asks, and threads run on for a while, so this waits until all have stopped."""
    child.send_signal(signal.SIGSTOP)
    if child.returncode is None:
        _, status = os.waitpid(child.pid, os.WUNTRACED)
        assert os.WIFSTOPPED(status), f"{child.args} ended instead"


def _ps(pid, field):
    command = ["ps", "-o", f"{field}=", "-p", str(pid)]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def has_ended(pid):
    return _ps(pid, "state")[:1] in ("", "Z")


def resident_bytes(pid):
    return int(_ps(pid, "rss")) * 1_024
