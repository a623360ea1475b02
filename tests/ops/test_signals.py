"""A signal's value, as an operator types it."""

JOBS = """
    from dataclasses import dataclass
    from typing import Any

    import forj
    from pydantic import AliasChoices, AliasPath, BaseModel, Field, model_validator
    from typing_extensions import TypedDict

    @dataclass
    class Line:
        cents: int = 0

    class Note(TypedDict, total=False):
        text: str

    class Open(BaseModel, extra="ignore"):
        pass

    class Reshaped(BaseModel):
        by: str

        @model_validator(mode="before")
        @classmethod
        def rename(cls, given: Any) -> Any:
            return {"by": given.get("who") or given["by"]}

    class Decision(BaseModel):
        approved: bool = True
        by: str = Field("", validation_alias=AliasChoices("signedBy", AliasPath("user", "name")))
        lines: list[Line] = []
        note: Note = {}
        counts: dict[int, int] = {}
        open: Open | None = None
        reshaped: Reshaped | None = None

    DECISION = forj.Signal("decision", Decision)

    @forj.job("orders:decide", signals=(DECISION,))
    async def decide(flow: forj.Flow) -> bool:
        return (await flow.wait(DECISION)).approved
"""


def test_a_field_that_would_be_dropped_is_refused(shop):
    shop.write({"shop/jobs.py": JOBS}).generate()
    send = "job:signal", shop.app("job:dispatch", "orders:decide").stdout.strip(), "decision"
    for text, error in [
        ('{"aproved": false}', '"aproved"; did you mean "approved"?'),
        ('{"lines": [{}, {"cent": 1}]}', '"lines.1.cent"; did you mean "cents"?'),
        ('{"note": {"txet": "a"}}', '"note.txet"'),
    ]:
        assert f'"decision" has no field {error}' in shop.app(*send, text, status=2).stderr
    shop.app(*send, '{"signedBy": "a", "counts": {"1": 2}, "open": {"any": 1}}')
    shop.app(*send, '{"user": {"name": "a"}, "reshaped": {"who": "b"}, "note": {"text": "c"}}')
