from shop.wiring import Jobs

import forj


class Settings:
    port: int


async def serve(port: int = ..., jobs: Jobs = ...) -> None: ...
