from library.celery import app
from library.journal import note


class Greylisted(ConnectionError): ...


@app.task
def remind(member: str):
    note(f"remind-{member}")


@app.task(
    bind=True,
    max_retries=5,  # the relay's own limit
    # Nobody reads these.
    track_started=True,
)
def send(self, to: str) -> int:
    try:
        if note("send") < 3:
            raise ConnectionError(to)
    except ConnectionError as error:
        raise self.retry(exc=error, countdown=0.01 * 2**self.request.retries) from error
    return self.request.retries


@app.task(bind=True, default_retry_delay=0.01)
def give_up(self) -> None:
    note("give_up")
    self.retry()


@app.task(bind=True, max_retries=5, default_retry_delay=0.01)
def crash(self, ctx: str) -> None:
    if note("crash") < self.max_retries - 3:
        return self.retry()
    raise KeyError(ctx)


@app.task(bind=True)
def twice(self) -> None:
    note("twice")
    raise self.retry(max_retries=1, countdown=0)


@app.task(autoretry_for=(Exception,), retry_kwargs={"max_retries": 2, "countdown": 0.01})
def bounce() -> None:
    note("bounce")
    raise OSError


@app.task(autoretry_for=(ConnectionError, TimeoutError), default_retry_delay=0.01)
def connect(host: str) -> str:
    """Only trouble with the network is worth another try."""
    # The first two tries fail.
    if note("connect") < 3:
        raise TimeoutError
    return host


@app.task(autoretry_for=[ConnectionError], dont_autoretry_for=[Greylisted], default_retry_delay=0)
def greylisted() -> None:
    raise ConnectionError if note("greylisted") < 2 else Greylisted


@app.task(autoretry_for=(Exception,), dont_autoretry_for=(KeyError,), default_retry_delay=0)
def spared() -> None:
    raise OSError if note("spared") < 3 else KeyError


@app.task(autoretry_for=(Exception,), retry_backoff=True, retry_backoff_max=5, retry_jitter=False)
def back_off() -> int:
    return 1 // (note("back_off") - 1)
