"""The app's process under `forj dev`."""

import os
import signal
import subprocess
from contextlib import suppress

# The worker drains on the first, and hands its jobs back on the second.
_ESCALATION = (signal.SIGTERM, signal.SIGTERM, signal.SIGKILL)


class Child:
    """A running `bin/app run`."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        # In a session of its own, or the terminal's Ctrl-C would be a second signal to it.
        self._process = subprocess.Popen(command, env=environment, start_new_session=True)
        # This shell waits for its stdin to close, and then stops the app. So the app ends even if
        # `forj dev` is killed outright.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", f"read -r _; kill {self._process.pid}"],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._signals_sent = 0

    def stop(self, urgency: int) -> None:
        """Send the next signal, unless `urgency` of them were already sent."""
        if self._signals_sent < min(urgency, len(_ESCALATION)):
            self._process.send_signal(_ESCALATION[self._signals_sent])
            self._signals_sent += 1

    def wait(self, timeout: float) -> int | None:
        """The exit status, or None if it still runs. Any process that it left behind is killed."""
        try:
            status = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        self._guard.kill()
        self._guard.communicate()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        return status
