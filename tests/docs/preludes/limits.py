import forj


class PartnerApi:
    async def allowed_connections(self) -> int: ...
