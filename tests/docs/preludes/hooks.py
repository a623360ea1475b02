class Statuses:
    def set(self, job_id: str, status: str) -> None: ...


class Database:
    def set_status(self, job_id: str, status: str) -> None: ...


class Pager:
    async def send(self, text: str) -> None: ...


statuses = Statuses()
