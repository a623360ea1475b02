import asyncio

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from ledger.models import Entry, Note

import forj

used = []  # each attempt's own DB-API connection
meeting = asyncio.Barrier(2)


def write(text: str) -> None:
    Entry.objects.create(text=text)
    used.append(connection.connection)


@forj.job("ledger:write", unique=True)
def write_entry(payload: Note) -> None:
    write(payload.text)
    if payload.text == "raise":
        raise ValueError("as asked")
    if payload.text == "stay in a transaction":
        transaction.atomic().__enter__()


@forj.job("ledger:write_async")
async def write_entry_async(payload: Note) -> int:
    await sync_to_async(write)(payload.text)
    if payload.text == "meet":
        await meeting.wait()
    return await Entry.objects.acount()


@forj.middleware
async def audit(ctx: forj.Context, call_next: forj.Next) -> None:
    await call_next()
    if ctx.tenant == "audited":
        await sync_to_async(write)("audit")
