from pydantic import BaseModel

from forj.messages import QueueMessage


class Order(BaseModel):
    id: int
