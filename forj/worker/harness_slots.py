"""Lets the harness run a long workflow's steps while that waits in memory, with no real time.

Otherwise the workflow would be replayed for each step, in time that grows with their square.
"""

import asyncio


class HarnessSlots:
    """The harness's one slot. A workflow that pauses hands it over, until it is told to go on."""

    def __init__(self) -> None:
        self.paused: asyncio.Future[asyncio.Future[bool]] = asyncio.Future()

    def lend(self) -> bool:
        return True

    async def pause(self, seconds: float, give_up_at: float) -> bool:
        has_news: asyncio.Future[bool] = asyncio.Future()
        self.paused.set_result(has_news)
        return await has_news

    async def take_back(self, give_up_at: float) -> bool:
        return True

    def reconsider(self) -> None:
        """The harness looks at every queue for each step, so it needs no telling."""

    def take_pause(self) -> "asyncio.Future[bool] | None":
        """If the running workflow has paused: what to tell whether anything has run since."""
        if not self.paused.done():
            return None
        paused, self.paused = self.paused, asyncio.Future()
        return paused.result()
