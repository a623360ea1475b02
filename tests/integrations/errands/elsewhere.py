"""Tasks in a module that nothing imports at start."""

from django.tasks import task as background


@background()
def tidy(shelf):
    return shelf


@background(backend="immediate")
def borrowed():
    return "borrowed"


def helper():
    raise AssertionError("this is no task")
