"""Jobs that the docs mention and the example lacks."""

from pydantic import BaseModel

import forj


class Image(BaseModel):
    path: str


class Album(BaseModel):
    id: int


@forj.job("images:resize")
def resize(payload: Image) -> None: ...


@forj.job("albums:publish")
def publish(payload: Album) -> None: ...


@forj.job("albums:alert")
def alert(payload: Album) -> None: ...
