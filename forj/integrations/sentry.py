"""Options for Sentry. Failures are reported without this: `sentry_sdk.init()` is enough."""

from collections.abc import Collection

from sentry_sdk.integrations import Integration

from forj.core.errors import InvalidOption
from forj.core.quoting import quoted

__all__ = ["ForjIntegration"]


class ForjIntegration(Integration):
    """Give this to `sentry_sdk.init`, for schedules to check in as Sentry's cron monitors.

    Example:
        ```python
        sentry_sdk.init(integrations=[ForjIntegration(monitor_schedules=True)])
        ```

    Args:
        monitor_schedules: True for every schedule, or else the names of the jobs to monitor.

    Raises:
        InvalidOption: `monitor_schedules` is neither.
    """

    identifier = "forj"

    def __init__(self, *, monitor_schedules: bool | Collection[str] = False) -> None:
        is_names = isinstance(monitor_schedules, Collection)
        if isinstance(monitor_schedules, str) or not (is_names or type(monitor_schedules) is bool):
            raise InvalidOption(
                "monitor_schedules must be True, False or a list of jobs' names, "
                f"not {quoted(monitor_schedules)}"
            )
        self._monitored = monitor_schedules

    @staticmethod
    def setup_once() -> None:
        """Sentry calls this. There is nothing to patch, since workers look for Sentry."""

    def monitors(self, job_name: str) -> bool:
        """Whether this job's schedule checks in."""
        return self._monitored if isinstance(self._monitored, bool) else job_name in self._monitored
