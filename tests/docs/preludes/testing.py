from email.message import EmailMessage


class FakeMailer:
    sent: list[EmailMessage]

    def __init__(self, refusals: int = 0) -> None: ...
    async def send(self, key: str, message: EmailMessage) -> None: ...


def sign_up(email: str) -> None: ...
