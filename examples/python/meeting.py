"""A stand-in for an application's own control channel: two processes swap bytes over TCP."""

import contextlib
import socket
import time
from collections.abc import Callable, Iterator

Exchange = Callable[[bytes], bytes]
"""Gives the peer some bytes, and returns the peer's."""

PATIENCE = 120
LONGEST_MESSAGE = 64 << 20


@contextlib.contextmanager
def meet_by_tcp(address: str, *, listens: bool) -> Iterator[Exchange]:
    host, _, port = address.rpartition(":")
    with (_accept if listens else _call)((host, int(port))) as link, link.makefile("rb") as inbox:
        link.settimeout(PATIENCE)

        def send(own: bytes) -> None:
            link.sendall(len(own).to_bytes(4, "big") + own)

        def read(size: int) -> bytes:
            if size > LONGEST_MESSAGE or len(data := inbox.read(size)) != size:
                raise ConnectionError("the control channel has ended")
            return data

        def exchange(own: bytes) -> bytes:
            # They take turns, since two long messages could fill the socket both ways.
            if listens:
                send(own)
            theirs = read(int.from_bytes(read(4), "big"))
            if not listens:
                send(own)
            return theirs

        yield exchange


def _accept(address: tuple[str, int]) -> socket.socket:
    with socket.create_server(address) as server:
        server.settimeout(PATIENCE)
        return server.accept()[0]


def _call(address: tuple[str, int]) -> socket.socket:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(address, PATIENCE)
        time.sleep(0.1)
    raise TimeoutError(f"nobody listens at {address[0]}:{address[1]}")
