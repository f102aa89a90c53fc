"""Files and NVMe over Fabrics namespaces, to and from host or GPU arrays."""

import math
import os
from collections.abc import Iterable
from typing import Literal, NamedTuple

from . import _core, _streams
from ._arrays import Array
from ._closing import Closable, require
from ._core import StreamRequest
from ._kernels import DeviceHandle, device_handle
from ._settings import Setting, Time, as_text, choose, path_bytes

_READ, _WRITE, _FLUSH = range(3)
# A local request up to this size runs on its caller's thread, where it cannot be interrupted.
_SHORT = 1 << 20

Request = tuple["File", Array, int]
"""A file, an array, and an offset in the file."""


class FileInfo(NamedTuple):
    name: str
    writable: bool
    direct: bool
    route: str
    gpu_route: str
    reason: str
    block_size: int
    queues: int


class Storage(Closable):
    """The threads and pinned memory that files share. It serves one GPU, and closes its files."""

    def __init__(self, *, threads: int = 0, piece_size: int = 2 << 20, **settings: Setting) -> None:
        """Zero threads follows the cores. The other keywords are those of `Nic`."""
        self._core = _core.open_storage(threads, piece_size, as_text(settings))

    def open(
        self,
        path: str | os.PathLike[str],
        mode: Literal["read", "read_write", "create"] = "read",
        *,
        direct: bool = False,
        route: Literal["auto", "cufile", "io_uring", "threads"] = "auto",
    ) -> "File":
        """A file or block device. "create" makes a missing file, and keeps an existing one's bytes.

        `direct` goes round the page cache, and needs no alignment.
        """
        mode_number = choose("mode", mode, ("read", "read_write", "create"))
        route_number = choose("route", route, ("auto", "cufile", "io_uring", "threads"))
        core = self._core.open(path_bytes(path), mode_number, bool(direct), route_number)
        return File(self._core, core, _SHORT)

    def connect(
        self,
        address: str,
        *,
        nqn: str = "",
        namespace_id: int = 1,
        writable: bool = False,
        queues: int = 0,
        host_nqn: str = "",
    ) -> "File":
        """A namespace of the target at "host" or "host:port". The default name is `serve`'s."""
        core = self._core.connect(address, nqn, namespace_id, bool(writable), queues, host_nqn)
        return File(self._core, core, 0)

    def submit(self, reads: Iterable[Request] = (), writes: Iterable[Request] = ()) -> "IoBatch":
        """Starts the requests, which run in any order, and returns at once."""
        requests = [
            (require("a request's file", file, File)._core, kind, array, offset)
            for kind, each in ((_READ, reads), (_WRITE, writes))
            for file, array, offset in each
        ]
        return IoBatch(self._core.submit(requests))

    def _resources(self) -> tuple[_core.Resource, ...]:
        return (self._core,)


class IoBatch(Closable):
    """Requests that are under way. They go on if it is dropped, and closing it waits for them.

    `close(0)` gives up those that have not begun. A failed write that `wait` has not reported
    gives a `RuntimeWarning`.
    """

    def __init__(self, core: _core.IoBatch) -> None:
        self._core = core

    def wait(self, timeout: Time | None = None) -> None:
        """Blocks until all have ended, and raises for the first that failed."""
        if not self._core.wait(math.inf if timeout is None else _core.seconds(timeout), None):
            error = _core.TimeoutError("the batch has not ended yet; wait again")
            error.status = "timeout"
            raise error

    def done(self) -> bool:
        """Whether all have ended. It never blocks, and raises for a failure."""
        return self._core.wait(0, None)

    def _resources(self) -> tuple[_core.Resource, ...]:
        return (self._core,)


class File(Closable):
    """From `Storage.open` or `connect`. Arrays need not be registered.

    Its own methods block, and with GPU memory they first wait for the current stream.
    """

    def __init__(self, storage: _core.Storage, core: _core.File, longest_inline: int) -> None:
        self._storage = storage
        self._core = core
        self._longest_inline = longest_inline

    @property
    def nbytes(self) -> int:
        return self._core.size()

    def read(self, to: Array, offset: int = 0) -> None:
        """Fills the whole array, or raises with the status "end_of_file"."""
        if not self._core.transfer(_READ, to, offset, self._longest_inline):
            self._transfer_aside(_READ, to, offset)

    def write(self, source: Array, offset: int = 0) -> None:
        """It may extend a local file."""
        if not self._core.transfer(_WRITE, source, offset, self._longest_inline):
            self._transfer_aside(_WRITE, source, offset)

    def flush(self) -> None:
        """Returns once every write that had completed is on stable storage."""
        self._core.flush()

    def on(self, stream: object = None) -> "StreamFile":
        """This file in the order of a CUDA stream, as with `Queue.on`."""
        self._core.device()
        return StreamFile(self._core, stream, _core.current_gpu())

    def device_handle(self) -> DeviceHandle:
        """A `wv::DeviceFile`, as a kernel's argument."""
        return device_handle(self._core.device(), self._core)

    def info(self) -> FileInfo:
        name, *rest = self._core.info()
        return FileInfo(os.fsdecode(name), *rest)

    def _transfer_aside(self, kind: int, array: Array, offset: int) -> None:
        batch = self._storage.submit([(self._core, kind, array, offset)])
        try:
            batch.wait(math.inf, self._core)
        except BaseException:
            self._core.note_interrupted(batch)
            _core.close((batch,), 0)
            raise

    def _resources(self) -> tuple[_core.Resource, ...]:
        return (self._core,)


class StreamFile:
    """A file on a stream, from `File.on`. A call holds the stream, and may be captured.

    Arrays are in GPU or pinned memory. The stream goes on whether the request went well or not.
    """

    def __init__(self, file: _core.File, stream: object, gpu: int) -> None:
        given = None if stream is None else _streams.given(stream, gpu)
        self._core = _core.StreamFile(file, gpu, given)

    def read(self, to: Array, offset: int = 0, *, timeout: Time | None = None) -> StreamRequest:
        return self._core.enqueue(_READ, to, offset, timeout)

    def write(
        self, source: Array, offset: int = 0, *, timeout: Time | None = None
    ) -> StreamRequest:
        return self._core.enqueue(_WRITE, source, offset, timeout)

    def flush(self, *, timeout: Time | None = None) -> StreamRequest:
        return self._core.enqueue(_FLUSH, b"", 0, timeout)

    def synchronize(self) -> None:
        """Waits for the stream, and raises if a request has failed since the last such call.

        For a graph's later replays, `check` what the captured calls returned.
        """
        self._core.synchronize()
