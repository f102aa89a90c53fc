"""Registered memory."""

import enum
import operator
import sys

from . import _arrays, _core, _streams
from ._arrays import Array
from ._closing import Closable
from ._core import RemoteSpan, Span
from ._settings import Time

MAX_INLINE_BYTES = 256

Memory = Span | Array
"""A span, or an array or a contiguous view that lies in a region."""

_Registration = tuple[int, int, object, int, int]


class Access(enum.IntFlag):
    """What may be done to a region. Sending and writing from it are always allowed."""

    NONE = 0
    LOCAL_WRITE = 1
    REMOTE_WRITE = 2
    REMOTE_READ = 4
    REMOTE_ATOMIC = 8
    ALL = 15


class Region(Span, Closable):
    """A registered array, from `Nic.register`. It is a `Span` of all its bytes.

    Once `close` has returned, neither the NIC nor a peer touches them again.
    """

    def __init__(self, span: Span, array: Array) -> None:
        super().__init__(span)
        self._array = array

    @property
    def array(self) -> Array:
        """What was registered, or None once this is closed."""
        return None if self.closed else self._array

    def close(self, timeout: Time | None = None) -> None:
        super().close(timeout)
        self._array = None

    def _resources(self) -> tuple[_core.Resource, ...]:
        return (self._owner,)


class Window(Region):
    """A region on every rank, from `World.expose`. Closing it is not collective."""

    def __init__(self, span: Span, array: Array, nic: _core.Nic, remotes: list[RemoteSpan]) -> None:
        super().__init__(span, array)
        self._nic = nic
        self._remotes = remotes

    def remote(self, rank: int | None = None, like: Memory | None = None) -> RemoteSpan:
        """That rank's part, or this one's.

        With `like`, a view of this rank's part, it is the same bytes of that rank's.
        """
        whole = super().remote()
        if rank is not None:
            if not 0 <= operator.index(rank) < len(self._remotes):
                raise IndexError(f"there is no rank {rank} in a world of {len(self._remotes)}")
            whole = self._remotes[rank]
        if like is None:
            return whole
        part = span_of(self._nic, like)
        if not self.address <= part.address <= self.address + self.nbytes - part.nbytes:
            raise IndexError("out of bounds: `like` is not a view of this window")
        return whole.span(part.address - self.address, part.nbytes)


def registration(nic: _core.Nic, array: Array, access: Access, domain: int) -> _Registration:
    """Checks and readies the arguments of the binding's `register`."""
    if not isinstance(access, int) or not Access.NONE <= access <= Access.ALL:
        raise ValueError(f"access must be made of Access flags, not {access!r}")
    address, nbytes, readonly, gpu, owner = _core.hold(array)
    if readonly and access & ~Access.REMOTE_READ:
        raise ValueError("the array is read-only; register it with access=Access.REMOTE_READ")
    if gpu >= 0:
        if (served := nic.gpu()) not in (-1, gpu):
            raise ValueError(f"wrong device: the array is on GPU {gpu}; the NIC serves {served}")
        _core.synchronize(_streams.current(gpu))
    return address, nbytes, owner, int(access), domain_number(domain)


def domain_number(domain: int) -> int:
    if not 0 <= operator.index(domain) < 1 << 32:
        raise ValueError(f"domain must be 0, or what create_domain gave, not {domain}")
    return operator.index(domain)


def span_of(nic: _core.Nic, memory: Memory, writable: bool = False) -> Span:
    if isinstance(memory, Span):
        return memory
    span = _core.look_up(nic, memory, writable)
    return span or _span_at(nic, _view_in_place(memory), writable=writable)


def source_of(nic: _core.Nic, memory: Memory) -> object:
    """A span, a tuple of them, or the bytes of a short array that is not registered.

    The binding calls this and `target_of` for whatever it does not find by itself.
    """
    if isinstance(memory, (list, tuple)):
        return tuple(span_of(nic, part) for part in memory)
    view = _arrays.view_of(memory)
    if (span := _core.find_region(nic, view.address, view.nbytes)) is not None:
        return span
    if view.nbytes > (0 if view.on_gpu else MAX_INLINE_BYTES):
        raise _unregistered()
    _arrays.refuse_objects(memory)
    return _core.copy_of(view.address, view.nbytes)


def target_of(nic: _core.Nic, memory: Memory | None) -> object:
    if memory is None or isinstance(memory, Span):
        return memory
    if isinstance(memory, (list, tuple)):
        return tuple(span_of(nic, part, writable=True) for part in memory)
    view = _view_in_place(memory)
    return _span_at(nic, view, writable=True) if view.nbytes else None  # Or it has no address.


def _view_in_place(array: Array) -> _arrays.View:
    if (numpy := sys.modules.get("numpy")) and isinstance(array, numpy.generic):
        raise ValueError("a NumPy scalar such as x[0] is a copy; give a view such as x[0:1]")
    return _arrays.view_of(array)


def _span_at(nic: _core.Nic, view: _arrays.View, *, writable: bool) -> Span:
    if writable and view.readonly:
        raise ValueError("the array is read-only, so it cannot be a target")
    if (span := _core.find_region(nic, view.address, view.nbytes)) is None:
        raise _unregistered()
    return span


def _unregistered() -> ValueError:
    return ValueError(
        "the array is not registered: it lies in no open region of this NIC. Keep what "
        "Nic.register or World.expose returns for as long as it is used"
    )
