"""How objects end: by `close`, at the end of a `with` block, and at exit."""

import math
import sys
from types import TracebackType
from typing import NoReturn, TypeVar

from . import _core
from ._settings import Time

# Seconds for which unfinished work and other ranks are awaited.
PATIENCE_AT_EXIT = 3.0
PATIENCE_AFTER_EXCEPTION = 0.1

Self = TypeVar("Self", bound="Closable")
Kind = TypeVar("Kind", bound="Closable")


class Closable:
    """Any thread may close it, any number of times. Calls that wait on it raise `ClosedError`."""

    def _resources(self) -> tuple[_core.Resource, ...]:
        raise NotImplementedError

    @property
    def closed(self) -> bool:
        return any(resource.closed for resource in self._resources())

    def close(self, timeout: Time | None = None) -> None:
        """Lets its work finish, within that work's own deadlines or else `timeout`, and ends it."""
        patience = math.inf if timeout is None else _core.seconds(timeout)
        _core.close(self._resources(), patience)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, SystemExit) and not error.code:
            self.close(PATIENCE_AT_EXIT)
        else:
            self.close(None if kind is None else PATIENCE_AFTER_EXCEPTION)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} belongs to one process and cannot be pickled or copied; "
            "send its address, or a RemoteSpan"
        )


def require(name: str, value: object, kind: type[Kind]) -> Kind:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
    return value


def close_at_exit() -> None:
    failed = hasattr(sys, "last_value")  # Set when a traceback is printed.
    _core.close_all(PATIENCE_AFTER_EXCEPTION if failed else PATIENCE_AT_EXIT)
