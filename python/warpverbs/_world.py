"""The ranks of a job."""

import contextlib
import os
import secrets
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _core, _memory
from ._arrays import Array, bytes_of
from ._closing import Closable
from ._group import DEFAULT_SIZE, QueueGroup, make_group
from ._memory import Access, Window
from ._nic import Nic
from ._queue import Queue, QueueOptions, option_fields
from ._settings import Setting, Time, as_text

if TYPE_CHECKING:
    from typing_extensions import Unpack


class World(Closable):
    """One rank of a job. Making it returns when every rank has joined.

    All ranks make the collective calls (`expose`, `barrier`, `all_gather`) in the same order.
    It keeps its queues open until they are closed. Closing it waits for the other ranks to close
    theirs, and then closes its NIC.
    """

    rank: int
    size: int
    nic: Nic

    def __init__(
        self,
        *,
        rank: int | None = None,
        size: int | None = None,
        root: str | None = None,
        job: str | None = None,
        join_timeout: Time | None = None,
        collective_timeout: Time | None = None,
        **settings: Setting,
    ) -> None:
        """What is not given comes from torchrun, mpirun, srun or the `WARPVERBS_*` variables.

        With none of these it is a world of one. `root` is where rank 0 listens, as "host:port".
        The other keywords are those of `Nic`.
        """
        for variable, keyword in (("rendezvous", "root"), ("world_size", "size")):
            if variable in settings:
                raise TypeError(f"the keyword for WARPVERBS_{variable.upper()} is {keyword}")
        shared = {
            "job": job,
            "join_timeout": join_timeout,
            "collective_timeout": collective_timeout,
        }
        # A world that is given its place reads no launcher's variables, but these still count.
        given: dict[str, object] = {
            name: text for name in shared if (text := os.environ.get(f"WARPVERBS_{name.upper()}"))
        }
        for name, value in {"rank": rank, "size": size, "root": root, **shared}.items():
            if value is not None:
                given[name] = value
        self._core = _core.join(given, as_text(settings))
        self.rank, self.size = self._core.place()
        self.nic = Nic.__new__(Nic)
        self.nic._core = self._core
        self._queues: set[_core.Queue] = set()

    @classmethod
    def from_process_group(cls, group: Any = None, **options: Any) -> "World":
        """The ranks of a torch.distributed group, by default all. Every member calls it."""
        from torch import distributed

        if not distributed.is_initialized():
            raise ValueError("call torch.distributed.init_process_group first")
        rank, size = distributed.get_rank(group), distributed.get_world_size(group)
        if rank < 0:
            raise ValueError("this process is not a member of that group")

        def all_gather(own: object) -> list[Any]:
            parts: list[Any] = [None] * size
            distributed.all_gather_object(parts, own, group)
            return parts

        return cls(**_rendezvous(rank, size, all_gather) | options)

    @classmethod
    def from_mpi(cls, communicator: Any = None, **options: Any) -> "World":
        """The ranks of an mpi4py communicator, by default COMM_WORLD. Every member calls it."""
        if communicator is None:
            from mpi4py import MPI

            communicator = MPI.COMM_WORLD
        place = _rendezvous(
            communicator.Get_rank(), communicator.Get_size(), communicator.allgather
        )
        return cls(**place | options)

    def expose(self, array: Array, access: Access = Access.ALL, *, domain: int = 0) -> Window:
        """Registers an array as `Nic.register` does, and exchanges the keys. Sizes may differ."""
        with self._failing_together():
            registration = _memory.registration(self._core, array, access, domain)
        span, remotes = self._core.register(*registration, True)
        return Window(span, array, self._core, remotes)

    def connect(self, rank: int, **options: "Unpack[QueueOptions]") -> Queue:
        """A new queue to that rank. It does not wait for a call there.

        The k-th call on each of two ranks gives an end of one connection. Their options must agree.
        """
        if not 0 <= rank < self.size:
            raise IndexError(f"there is no rank {rank} in a world of {self.size}")
        return self._keep(self._core.make_queues(option_fields(options), rank, False))[0]

    def connect_all(self, **options: "Unpack[QueueOptions]") -> list[Queue]:
        """`connect` to every rank, this one included, all at once."""
        return self._keep(self._core.make_queues(option_fields(options), None, True))

    def connect_group(
        self, rank: int, size: int = DEFAULT_SIZE, **options: "Unpack[QueueOptions]"
    ) -> QueueGroup:
        """That many queues to one rank, for paged transfers."""
        return make_group(lambda **given: self.connect(rank, **given), size, options)

    def barrier(self) -> None:
        """Returns when every rank has called it. It does not wait for queues or streams."""
        self._core.barrier()

    def all_gather(self, data: bytes) -> list[bytes]:
        """Every rank's bytes, which may differ in length. Together they hold 64 MiB at most."""
        with self._failing_together():
            own = bytes_of(data)
        return self._core.all_gather(own)

    @contextlib.contextmanager
    def _failing_together(self) -> Iterator[None]:
        """Or the other ranks would pair their call with this rank's next."""
        try:
            yield
        except Exception as error:
            with contextlib.suppress(_core.Error):
                self._core.fail_collective(str(error).encode(errors="replace"))
            raise

    def _keep(self, made: list[_core.Queue]) -> list[Queue]:
        """A peer may go on using a queue that this rank has no more use for."""
        self._queues.update(made)
        if len(self._queues) % 64 < len(made):
            self._queues -= {queue for queue in list(self._queues) if queue.closed}
        return [Queue(self._core, queue) for queue in made]

    def _resources(self) -> tuple[_core.Resource, ...]:
        return (self._core,)


def _rendezvous(rank: int, size: int, all_gather: Callable[[object], list[Any]]) -> dict[str, Any]:
    """A job name of its own picks rank 0's port, and keeps this world apart from others."""
    ranks = all_gather((_network(), socket.gethostname(), secrets.token_hex(8)))
    network, host, token = ranks[0]
    if all(other == network for other, _, _ in ranks):
        root = "127.0.0.1"
    else:
        # A container's own name is often unknown to its peers, which reach it as MASTER_ADDR.
        root = ",".join(filter(None, (host, os.environ.get("MASTER_ADDR"))))
    root = os.environ.get("WARPVERBS_RENDEZVOUS") or root
    return {"rank": rank, "size": size, "root": root, "job": f"python-{token}"}


def _network() -> str:
    """It is the same for processes that share a loopback interface."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return boot + os.readlink("/proc/self/ns/net")
    except OSError:
        return socket.gethostname()
