"""What an app is made of and how to run it. It needs no store."""

import math
from dataclasses import asdict
from typing import Any

from forj.core.manifest import DEFAULT_TIMEOUT
from forj.ops.store_files import absences
from forj.queues.reach import reach_notices
from forj.queues.settings import Settings
from forj.worker.process.supervisor import KILL_MARGIN

# Between the two budgets a worker lets cancelled handlers clean up, and hands their jobs back.
_HAND_BACK_MARGIN = KILL_MARGIN + 2


def describe_app(settings: Settings) -> dict[str, Any]:
    app = settings.app
    budgets = settings.queue_shutdown_timeout + settings.app_shutdown_timeout
    return {
        "app": app.name,
        "root": str(app.root) if app.root else None,
        "queues": [
            {
                "name": queue.name,
                "driver": queue.url.driver,
                "physical_name": queue.physical_name,
                "url": str(queue.url),
                "workers": queue.workers,
                "command": f"{app.command} worker --queue {queue.name}",
            }
            for queue in settings.queues.values()
        ],
        "jobs": [
            {
                "name": job.name,
                "queue": job.queue,
                "handler": job.handler,
                "retries": job.retries,
                "timeout_s": DEFAULT_TIMEOUT if job.timeout is None else job.timeout,
                "has_own_timeout": job.timeout is not None,
            }
            for job in app.jobs
        ],
        "variables": [asdict(variable) for variable in settings.variables],
        "shutdown": {
            "queue_s": settings.queue_shutdown_timeout,
            "app_s": settings.app_shutdown_timeout,
            "supervisor_stop_s": math.ceil(budgets) + _HAND_BACK_MARGIN,
        },
        "notices": [
            *reach_notices(app, settings.queues.values()),
            *absences(queue.url for queue in settings.queues.values()),
        ],
    }
