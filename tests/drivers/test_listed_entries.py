"""What every driver must do for run-time schedules: entries in order, and their reminders."""

from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import LISTED, SCHEDULE
from tests.drivers.queue import AWKWARD, HOUR
from tests.support.stores import on_every_engine

pytestmark = on_every_engine


def test_listed_entries_are_read_in_the_order_of_their_code_points(queue, clock):
    prefix = f"{LISTED}a/"
    assert queue.kv.scan(prefix, "", 9).values == {}
    names = sorted(["b", "B", "a b", "a/b", "%", "é", "\uffff", "\U0010ffff", AWKWARD])
    others = [f"{LISTED}a", f"{LISTED}a0", f"{LISTED}ab/c", "a/b"]
    keys = [prefix + name for name in reversed(names)] + others
    queue.kv.swap_many([Swap(key, None, key) for key in keys])

    assert list(queue.kv.scan(prefix, "", 99).values) == names
    page = queue.kv.scan(prefix, names[1], 2)
    assert page == ({name: prefix + name for name in names[2:4]}, clock.now)
    queue.kv.swap(Swap(prefix + names[2], prefix + names[2], None))
    assert list(queue.kv.scan(prefix, names[1], 2).values) == names[3:5]
    assert list(queue.kv.scan(prefix, names[2], 2).values) == names[3:5]
    assert list(queue.kv.scan(prefix, "", 2, True).values) == [names[-1], names[-2]]
    assert list(queue.kv.scan(prefix, names[3], 9, True).values) == [names[1], names[0]]


def test_a_swap_moves_a_reminder_even_when_it_is_taken_and_a_schedule_takes_its_own_along(
    queue, clock
):
    key, take = SCHEDULE + AWKWARD, lambda: queue.jobs.take_tasks([], 9, HOUR)
    queue.kv.swap(Swap(key, None, "1", remind_in=HOUR))
    queue.kv.swap(Swap(key, "1", "2", remind_in=10))
    assert not queue.kv.swap(Swap(key, "1", "3", remind_in=99))
    assert take() == ([], 10)
    clock.advance(10)
    assert [task.key for task in take().taken] == [key]
    queue.kv.swap(Swap(key, "2", "2", remind_in=2 * HOUR))
    queue.kv.swap(Swap(key, "2", "3"))
    assert take() == ([], 2 * HOUR)
    queue.kv.swap(Swap(key, "3", None))
    assert take() == ([], None)
