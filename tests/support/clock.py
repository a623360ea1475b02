from forj.core.durations import now_millis


class StoppedClock:
    """A store's clock, in milliseconds, that moves only when it is told to."""

    def __init__(self):
        self.now = now_millis()

    def __call__(self):
        return self.now

    def advance(self, millis):
        self.now += millis
