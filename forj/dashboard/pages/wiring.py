"""The page of what `forj generate` has wired."""

from starlette.responses import Response

from forj.dashboard.visit import Visit


def page(visit: Visit) -> Response:
    return visit.render(
        "wiring",
        **visit.wiring.describe(),
        queues=visit.manager.settings.queues,
        is_regenerated=visit.wiring.is_regenerated,
    )
