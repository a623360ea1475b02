from django.db import models
from pydantic import BaseModel


class Entry(models.Model):
    text = models.TextField()


class Note(BaseModel):
    """A payload that cannot be imported before Django is set up."""

    text: str
