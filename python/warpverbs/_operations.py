"""The operations, which are the same from the host, on a stream and behind a counter."""

from collections.abc import Callable
from typing import Final, Generic, TypeVar

from ._core import RemoteSpan
from ._memory import Memory

Signal = tuple[RemoteSpan, int]
"""The first 8 bytes of a peer's span, and a value."""

Step = tuple[object, ...]

# The first field of a step, as in the binding's `Kind`.
WRITE: Final = 0
READ: Final = 1
SEND: Final = 2
FETCH_ADD: Final = 3
COMPARE_SWAP: Final = 4
SIGNAL: Final = 5
RECEIVE: Final = 6
WAIT_SIGNAL: Final = 7
CONSUME: Final = 8
WAIT_ALL: Final = 9
WAIT_RECEIVES: Final = 10
WAIT_RECEIVE: Final = 11
WAIT_SOURCES: Final = 12
SET: Final = 13
ADD: Final = 14

Posted = TypeVar("Posted")


class Operations(Generic[Posted]):
    """Targets come before sources. The source decides the size, and the target may be longer.

    `then_add` and `then_set` change a signal of the peer's once this operation, and all before it
    on the queue, took effect. `immediate` hands 32 bits to the peer's next receive. `fenced` holds
    the operation back until earlier reads and atomics have completed.
    """

    _post: Callable[[Step], Posted]

    def write(
        self,
        to: RemoteSpan,
        source: Memory,
        *,
        then_add: Signal | None = None,
        then_set: Signal | None = None,
        immediate: int | None = None,
        fenced: bool = False,
    ) -> Posted:
        """Copies `source` to the peer. Up to 256 bytes of host memory need not be registered.

        Those are copied during the call, whenever the operation starts.
        """
        return self._post((WRITE, source, to, 0, 0, then_add, then_set, immediate, fenced))

    def read(
        self,
        to: Memory,
        source: RemoteSpan,
        *,
        then_add: Signal | None = None,
        then_set: Signal | None = None,
        fenced: bool = False,
    ) -> Posted:
        """Copies all of the peer's `source` to the start of `to`."""
        return self._post((READ, to, source, 0, 0, then_add, then_set, None, fenced))

    def send(
        self,
        source: Memory,
        *,
        then_add: Signal | None = None,
        then_set: Signal | None = None,
        immediate: int | None = None,
        fenced: bool = False,
    ) -> Posted:
        """Delivers `source`, as for `write`, into the peer's oldest receive."""
        return self._post((SEND, source, None, 0, 0, then_add, then_set, immediate, fenced))

    def fetch_add(
        self,
        word: RemoteSpan,
        value: int,
        *,
        out: Memory | None = None,
        then_add: Signal | None = None,
        then_set: Signal | None = None,
        fenced: bool = False,
    ) -> Posted:
        """Adds to the peer's aligned 64-bit word. Its old value goes to `out`."""
        return self._post((FETCH_ADD, out, word, value, 0, then_add, then_set, None, fenced))

    def compare_swap(
        self,
        word: RemoteSpan,
        expected: int,
        desired: int,
        *,
        out: Memory | None = None,
        then_add: Signal | None = None,
        then_set: Signal | None = None,
        fenced: bool = False,
    ) -> Posted:
        """Stores `desired` in the word if it holds `expected`. Its old value goes to `out`."""
        return self._post(
            (COMPARE_SWAP, out, word, desired, expected, then_add, then_set, None, fenced)
        )

    def signal(
        self,
        *,
        then_add: Signal | None = None,
        then_set: Signal | None = None,
        fenced: bool = False,
    ) -> Posted:
        """A signal with no data of its own."""
        return self._post((SIGNAL, None, None, 0, 0, then_add, then_set, None, fenced))
