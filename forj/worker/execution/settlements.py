"""What the store is told when an attempt ends: its outcome, and a line for the job's history."""

from forj.core.context import Context, captured_lines
from forj.core.durations import format_duration, to_millis
from forj.core.outcomes import Verdict, class_path
from forj.core.records import JsonPath, compact_json
from forj.core.tracebacks import format_traceback, place_of
from forj.drivers.protocol.jobs import ClaimedJob, Settlement

Result = tuple[bytes, tuple[JsonPath, ...]]  # the encoded value, and where its secrets are

NO_RESULT: Result = (b"", ())

# A name that this build does not know may belong to the one that is being rolled out.
UNKNOWN_PATIENCE = 15 * 60.0


def success(context: Context, token: str, result: Result) -> Settlement:
    data, secrets = result
    detail = "{}"
    if secrets or captured_lines(context):
        detail = _detail(context, {"secrets": secrets} if secrets else {})
    # Nearly every job comes this way, and this is quicker than the constructor.
    return tuple.__new__(Settlement, (context.id, token, "succeeded", 0, data, detail))


def non_success(
    context: Context, token: str, verdict: Verdict, error: BaseException | None
) -> Settlement:
    """For every outcome but success."""
    fields: dict[str, object] = {}
    if verdict.error is not None:
        fields["error"] = verdict.error
        if error is not None:
            fields["error_type"] = class_path(error)
            if verdict.outcome == "failed" and (place := place_of(error)):
                fields["raised_in"] = place
            fields["traceback"] = format_traceback(error)
    detail = _detail(context, fields)
    return Settlement(context.id, token, verdict.outcome, to_millis(verdict.delay), detail=detail)


def judge_unknown(job: ClaimedJob) -> Verdict:
    """A job that this worker has no handler for is left for other workers, and at last failed."""
    unknown = f'this worker has no handler for "{job.header.name}"'
    if job.unknown_for < UNKNOWN_PATIENCE * 1_000:
        return deferral(job, unknown)
    return Verdict(
        "failed",
        error=f"{unknown}, and none has run it for {format_duration(UNKNOWN_PATIENCE)}; "
        "deploy a handler with that name or alias, then retry the job",
    )


def deferral(job: ClaimedJob, reason: str) -> Verdict:
    """Leave a job to a newer worker, for half as long as it has been left so far."""
    return Verdict("deferred", min(max(job.unknown_for / 2_000, 1), 30), reason)


def _detail(context: Context, fields: dict[str, object]) -> str:
    if lines := captured_lines(context):
        fields["logs"] = lines
    return compact_json(fields) if fields else "{}"
