"""Acting on many jobs. Each form leads to the run's own page, so Back and reload change nothing.

The form that selects the jobs is in `templates/selection.html`.
"""

import re
from urllib.parse import unquote

from starlette.exceptions import HTTPException
from starlette.responses import Response

from forj.core.bounds import check_key
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted
from forj.dashboard.pages.jobs import filter_of, parameters_of
from forj.dashboard.visit import Visit
from forj.ops.bulk import STATUSES
from forj.ops.bulk_runs import BulkRun
from forj.ops.filters import JobFilter
from forj.ops.reading import Place

MOST_PICKED = 1_000


def propose(visit: Visit) -> Response:
    """With `all`, it takes the jobs that match the address's filter; otherwise the ticked ones."""
    asked = visit.form.get("action") or visit.require("action")
    action = next((each for each in STATUSES if each == asked), None)
    if action is None:
        raise InvalidOption(f"the action is one of {', '.join(STATUSES)}; not {quoted(asked)}")
    back = visit.get("back") or ""
    if not re.fullmatch(r"/(?![/\\])[!-~]*", back):
        back = visit.url("/jobs")
    if visit.form.get("all") or visit.get("all"):
        run = BulkRun.propose(visit.manager, action, filter_of(visit), (), back)
    elif picked := _picked(visit):
        run = BulkRun.propose(visit.manager, action, JobFilter(), picked, back)
    else:
        return visit.redirect(back, "Nothing was done, since no job was selected.")
    return _go_to(visit, run)


def page(visit: Visit) -> Response:
    if not visit.get("id"):
        return visit.redirect(visit.url("/jobs"))
    run = _run(visit)
    state = run.state()
    if state is None:
        raise HTTPException(404, "No such action is stored. Each is kept for a day.")
    return visit.render(
        "bulk",
        run=state,
        here={"queue": run.home, "id": run.id},
        filters=parameters_of(state.selection.wanted),
        statuses=STATUSES[state.selection.action],
    )


def start(visit: Visit) -> Response:
    (run := _run(visit)).go_on(visit.require("stage"))
    return _go_to(visit, run)


def stop(visit: Visit) -> Response:
    (run := _run(visit)).stop()
    return _go_to(visit, run)


def _picked(visit: Visit) -> list[Place]:
    """Each ticked box is named "job:QUEUE:ID", with both parts percent-encoded."""
    boxes = [name.split(":") for name in visit.form if re.fullmatch("job:[^:]+:[^:]+", name)]
    if len(boxes) > MOST_PICKED:
        raise InvalidOption(f"select at most {MOST_PICKED:,} jobs, or all that match a filter")
    return [(unquote(queue), check_key(unquote(job_id), "an id")) for _, queue, job_id in boxes]


def _run(visit: Visit) -> BulkRun:
    return BulkRun(visit.manager, visit.require("queue"), visit.require("id"))


def _go_to(visit: Visit, run: BulkRun) -> Response:
    return visit.redirect(visit.url("/bulk", queue=run.home, id=run.id))
