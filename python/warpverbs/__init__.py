"""RDMA from Python, CUDA streams and kernels, on any network. The manual is docs/python.md."""

import atexit as _atexit

try:
    from . import _core
except ImportError as _error:
    if "cannot open shared object" not in str(_error) and "version `" not in str(_error):
        raise
    raise ImportError(
        f"warpverbs cannot load a library that it was built with: {_error}\n"
        "On the release of Debian or Ubuntu that it was built on, this installs them all:\n"
        "    sudo apt-get install libisal-dev libspdlog-dev libfmt-dev libpcap-dev liburing-dev\n"
        "On any other system, build the package there. In a checkout:\n"
        "    scripts/install-packages library command && pip install .",
        name=_error.name,
        path=_error.path,
    ) from None

from ._closing import close_at_exit as _close_at_exit
from ._collectives import Collectives
from ._core import (
    ClosedError,
    Error,
    Received,
    ReceiveTicket,
    RemoteSpan,
    Span,
    StreamRequest,
    Ticket,
    TimeoutError,
)
from ._counter import Counter
from ._group import QueueGroup, StreamQueueGroup
from ._kernels import get_include, get_library_dir, nvcc_options
from ._memory import Access, Region, Window
from ._nic import Nic, NicInfo
from ._packets import Packet, PacketPort, PacketPortInfo, PacketReceiver, PacketSender
from ._queue import DeferredQueue, Queue, QueueInfo, QueueOptions
from ._sequence import Sequence, Steps, StreamQueue
from ._storage import File, FileInfo, IoBatch, Storage, StreamFile
from ._world import World

__version__ = _core.version
__all__ = [
    "Access",
    "ClosedError",
    "Collectives",
    "Counter",
    "DeferredQueue",
    "Error",
    "File",
    "FileInfo",
    "IoBatch",
    "Nic",
    "NicInfo",
    "Packet",
    "PacketPort",
    "PacketPortInfo",
    "PacketReceiver",
    "PacketSender",
    "Queue",
    "QueueGroup",
    "QueueInfo",
    "QueueOptions",
    "ReceiveTicket",
    "Received",
    "Region",
    "RemoteSpan",
    "Sequence",
    "Span",
    "Steps",
    "Storage",
    "StreamFile",
    "StreamQueue",
    "StreamQueueGroup",
    "StreamRequest",
    "Ticket",
    "TimeoutError",
    "Window",
    "World",
    "get_include",
    "get_library_dir",
    "nvcc_options",
]

# Pickles and tracebacks then use the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__

_atexit.register(_close_at_exit)
