class User:
    is_admin: bool


async def user_of_session(session: str | None) -> User | None: ...
