"""A queue's maintenance tasks within one transaction."""

from collections.abc import Callable, Sequence

from forj.core.records import decode_header, status_of
from forj.drivers.protocol.rules import CANCELLATION, REMINDER
from forj.drivers.protocol.tasks import Cancellation, Continuation, Reminder, Task
from forj.drivers.sql.database import QueueRows

_INSERT = "INSERT INTO forj_chores (queue, name, due_at) VALUES (?, ?, ?)"


class TaskTable(QueueRows):
    def add(self, name: str, wait: int = 0) -> None:
        """Does nothing if there is already a task of this name."""
        self.write(f"{_INSERT} ON CONFLICT DO NOTHING", name, self.now + wait)

    def set(self, name: str, wait: int) -> None:
        """Add a task, or move the one of this name, even if a worker has taken it."""
        sql = f"{_INSERT} ON CONFLICT (queue, name) DO UPDATE SET due_at = excluded.due_at"
        self.write(sql, name, self.now + wait)

    def take(self, limit: int, lease: int, control_task: Callable[[str], Task]) -> list[Task]:
        due = self.read(
            "SELECT name, state, header, result FROM forj_chores "
            "WHERE queue = ? AND due_at <= ? ORDER BY due_at LIMIT ?",
            self.now,
            limit,
        )
        taken: list[Task] = []
        self.postpone_all([row[0] for row in due], lease)
        for name, state, header, result in due:
            if name.startswith(CANCELLATION):
                taken.append(Cancellation(name, result.decode().split("\n")))
            elif state is not None:
                status = status_of(state, is_due=False)
                taken.append(Continuation(name, decode_header(header), status, result or b""))
            elif name.startswith(REMINDER):
                taken.append(Reminder(name))
            else:
                taken.append(control_task(name))
        return taken

    def postpone(self, name: str, wait: int | None) -> None:
        """None deletes the task."""
        self.postpone_all([name], wait)

    def postpone_all(self, names: Sequence[str], wait: int | None) -> None:
        if not names:
            return
        if wait is None:
            self._change("DELETE FROM forj_chores", (), names)
        else:
            self._change("UPDATE forj_chores SET due_at = ?", (self.now + wait,), names)

    def _change(self, sql: str, parameters: tuple[object, ...], names: Sequence[str]) -> None:
        rows = [(*parameters, self.queue, name) for name in names]
        self.transaction.execute_many(f"{sql} WHERE queue = ? AND name = ?", rows)

    def next_in(self) -> int | None:
        return self.next_due_in("forj_chores")

    def count_continuations(self) -> int:
        return int(self.read("SELECT count(state) FROM forj_chores WHERE queue = ?")[0][0])
