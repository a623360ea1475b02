"""The application's own database, for dispatches on commit."""

import os

import sqlalchemy as sa

import forj
from forj.integrations.sqlalchemy import Outbox, outbox_table

metadata = sa.MetaData()
orders = sa.Table("orders", metadata, sa.Column("job_id", sa.Text, primary_key=True))
outbox_table(metadata)


def connect() -> sa.Engine:
    return sa.create_engine(f"sqlite:///{os.environ['STORM_DATABASE']}")


@forj.provider
def outbox() -> Outbox:
    return Outbox(connect())
