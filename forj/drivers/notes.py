"""Reading and replacing one note, which every driver does through its calls for many."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from forj.drivers.protocol import Duplicate, NewJob, Note, Notes, Swap


class NoteStore(ABC):
    @abstractmethod
    def notes(self, queue: str, names: Sequence[str]) -> Notes: ...

    @abstractmethod
    def swap_all(
        self, queue: str, swaps: Sequence[Swap], jobs: Sequence[NewJob] = ()
    ) -> dict[int, Duplicate] | None: ...

    def note(self, queue: str, name: str) -> Note:
        (text,), now = self.notes(queue, [name])
        return Note(text, now)

    def swap(self, queue: str, swap: Swap, jobs: Sequence[NewJob] = ()) -> bool:
        return self.swap_all(queue, [swap], jobs) is not None
