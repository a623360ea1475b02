"""`jobs.schedules`, for async and for blocking code."""

import asyncio
import builtins
import sys
from collections.abc import Callable
from itertools import islice

from forj.client.kinds import JobKind
from forj.client.schedules.changes import check_id, delete_schedule, set_paused, set_schedule
from forj.client.schedules.info import ScheduleInfo, describe
from forj.client.schedules.reading import find, walk
from forj.client.steps import Step
from forj.core.bounds import check_count, check_key
from forj.core.schedules import Cron, Every
from forj.queues.manager import QueueManager


class _BaseSchedules:
    def __init__(
        self, manager: Callable[[], QueueManager], kind_named: Callable[[str], JobKind]
    ) -> None:
        self._manager = manager
        self._kind_named = kind_named

    def _get(self, schedule_id: str) -> ScheduleInfo | None:
        found = find(self._manager().queues(), check_id(schedule_id))
        return describe([found], self._kind_named)[0] if found else None

    def _list(self, tenant: str | None, after: str | None, limit: int | None) -> list[ScheduleInfo]:
        if tenant is not None:
            tenant = check_key(tenant, "tenant")
        if limit is not None:
            check_count(limit, "limit", 1, sys.maxsize)
        start = "" if after is None else check_key(after, "after")
        found = islice(walk(self._manager().queues(), tenant, start), limit)
        return describe(list(found), self._kind_named)


class Schedules(_BaseSchedules):
    """The schedules that an app sets at run time, such as one for each customer. For async code."""

    async def set(self, id: str, schedule: Cron | Every, step: Step[object]) -> None:
        """Create a schedule, or replace the one with this id. Each tick dispatches the step.

            at_eight = forj.Cron("0 8 * * *", tz="Asia/Tokyo")
            await jobs.schedules.set("digest-7", at_eight, jobs.emails_digest.step(digest))

        Setting it again loses no tick and repeats none, and leaves a paused schedule paused.

        Args:
            id: Any text of up to 255 characters. All of the app's tenants share the ids.
            schedule: When it ticks, and what it does about missed and overlapping ticks.
            step: The job, with its payload and any option but `at`.

        Raises:
            InvalidOption: The id, the schedule or the step is not allowed.
            QueueUnavailable: The store of one of the app's queues cannot be reached.
        """
        await asyncio.to_thread(set_schedule, self._manager(), id, schedule, step)

    async def pause(self, id: str) -> None:
        """Stop a schedule from firing, until `resume`. Jobs that it has dispatched go on.

        Raises:
            ScheduleNotFound: No schedule has this id.
        """
        await asyncio.to_thread(set_paused, self._manager(), id, True)

    async def resume(self, id: str) -> None:
        """Let a paused schedule fire from its next tick on. Those of the pause are not made up.

        Raises:
            ScheduleNotFound: No schedule has this id.
        """
        await asyncio.to_thread(set_paused, self._manager(), id, False)

    async def delete(self, id: str) -> bool:
        """Remove a schedule, and return whether there was one. Its dispatched jobs go on."""
        return await asyncio.to_thread(delete_schedule, self._manager(), id)

    async def get(self, id: str) -> ScheduleInfo | None:
        """The schedule with this id, with its last and next run; or None if there is none."""
        return await asyncio.to_thread(self._get, id)

    async def list(
        self, *, tenant: str | None = None, after: str | None = None, limit: int | None = None
    ) -> builtins.list[ScheduleInfo]:
        """The schedules that were set at run time, on all queues, in the order of their ids.

            page = await jobs.schedules.list(tenant="acme", limit=50)
            more = await jobs.schedules.list(tenant="acme", limit=50, after=page[-1].id)

        Args:
            tenant: Only those whose step has this tenant.
            after: Only those whose ids come after this one.
            limit: At most this many. Without it, all.
        """
        return await asyncio.to_thread(self._list, tenant, after, limit)


class SyncSchedules(_BaseSchedules):
    """The schedules that an app sets at run time, for blocking code."""

    def set(self, id: str, schedule: Cron | Every, step: Step[object]) -> None:
        """Create a schedule, or replace the one with this id. Each tick dispatches the step.

            at_eight = forj.Cron("0 8 * * *", tz="Asia/Tokyo")
            jobs.schedules.set("digest-7", at_eight, jobs.emails_digest.step(digest))

        Setting it again loses no tick and repeats none, and leaves a paused schedule paused.

        Args:
            id: Any text of up to 255 characters. All of the app's tenants share the ids.
            schedule: When it ticks, and what it does about missed and overlapping ticks.
            step: The job, with its payload and any option but `at`.

        Raises:
            InvalidOption: The id, the schedule or the step is not allowed.
            QueueUnavailable: The store of one of the app's queues cannot be reached.
        """
        set_schedule(self._manager(), id, schedule, step)

    def pause(self, id: str) -> None:
        """Stop a schedule from firing, until `resume`. Jobs that it has dispatched go on.

        Raises:
            ScheduleNotFound: No schedule has this id.
        """
        set_paused(self._manager(), id, True)

    def resume(self, id: str) -> None:
        """Let a paused schedule fire from its next tick on. Those of the pause are not made up.

        Raises:
            ScheduleNotFound: No schedule has this id.
        """
        set_paused(self._manager(), id, False)

    def delete(self, id: str) -> bool:
        """Remove a schedule, and return whether there was one. Its dispatched jobs go on."""
        return delete_schedule(self._manager(), id)

    def get(self, id: str) -> ScheduleInfo | None:
        """The schedule with this id, with its last and next run; or None if there is none."""
        return self._get(id)

    def list(
        self, *, tenant: str | None = None, after: str | None = None, limit: int | None = None
    ) -> builtins.list[ScheduleInfo]:
        """The schedules that were set at run time, on all queues, in the order of their ids.

            page = jobs.schedules.list(tenant="acme", limit=50)
            more = jobs.schedules.list(tenant="acme", limit=50, after=page[-1].id)

        Args:
            tenant: Only those whose step has this tenant.
            after: Only those whose ids come after this one.
            limit: At most this many. Without it, all.
        """
        return self._list(tenant, after, limit)
