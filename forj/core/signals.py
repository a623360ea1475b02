"""A signal: a typed message that a workflow waits for."""

from typing import Any, Generic, TypeVar, overload

from forj.core.bounds import check_key

T = TypeVar("T")


class Signal(Generic[T]):
    """A message from outside, for which a workflow can wait. List it in the job's `signals=`.

    Example:
        ```python
        APPROVAL = forj.Signal("approval", Approval)

        approval = await flow.wait(APPROVAL, timeout="3d")  # in the workflow
        await jobs.orders_fulfil.handle("order-1").signal(APPROVAL, Approval(by="ops"))
        ```

    Args:
        name: It is stored with each signal, so keep it while any workflow may hold one.
        type: Of its value: anything that a payload may be. Without one, its value is None.
    """

    @overload
    def __init__(self: "Signal[None]", name: str) -> None: ...
    @overload
    def __init__(self, name: str, type: type[T]) -> None: ...
    @overload
    def __init__(self: "Signal[Any]", name: str, type: object) -> None: ...  # such as a union

    def __init__(self, name: str, type: object = None) -> None:
        self.name = check_key(name, "a signal's name")
        self.type = type

    def __repr__(self) -> str:
        return f"<Signal {self.name}>"
