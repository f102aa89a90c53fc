"""Packet queues, on files and on loopback."""

import socket

import pytest

import warpverbs as wv
from support import HOUR, ROOT, ends_by_ctrl_c, soon

CAPTURE = ROOT / "tests/data/captures/read.pcap"


def frames_in(path):
    """Of a little-endian pcap file."""
    data, frames, at = path.read_bytes(), [], 24
    while at < len(data):
        end = at + 16 + int.from_bytes(data[at + 8 : at + 12], "little")
        frames.append(data[at + 16 : end])
        at = end
    return frames


def test_rules_steer_a_files_packets():
    with wv.PacketPort(file=CAPTURE, rules=["greater 200 => queue 1", ""]) as port:
        short, long = (list(port.receiver(queue)) for queue in (0, 1))
        assert [packet.data for packet in long] == [f for f in frames_in(CAPTURE) if len(f) >= 200]
        assert [packet.data for packet in short] == [f for f in frames_in(CAPTURE) if len(f) < 200]
        assert (short[0].rule, long[0].rule, port.info().state) == (1, 0, "ended")
        assert port.counters()["received"] == len(short) + len(long)


def test_a_file_that_is_cut_short_raises_after_its_packets(tmp_path):
    (path := tmp_path / "cut.pcap").write_bytes(CAPTURE.read_bytes()[:-3])
    packets = []
    with wv.PacketPort(file=path) as port, pytest.raises(wv.Error):
        packets.extend(port.receiver())
    assert len(packets) == len(frames_in(CAPTURE)) - 1


def test_a_datagram_is_answered():
    with wv.PacketPort(udp="127.0.0.1:0") as port, socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.sendto(b"ping", ("127.0.0.1", int(port.info().name.split(":")[1])))
        frame = bytearray(port.receiver().receive(1)[0].data)
        frame[34:36], frame[36:38], frame[42:] = frame[36:38], frame[34:36], b"pong"
        port.sender().send(frame)
        port.sender().flush()
        assert peer.recv(9) == b"pong"
        port.stop()
        assert port.receiver().receive() == []
        with pytest.raises(wv.ClosedError):
            port.sender().send(frame)


def test_iterating_outlasts_a_quiet_spell():
    port = wv.PacketPort(udp="127.0.0.1:0", timeout="20 ms")
    address = "127.0.0.1", int(port.info().name.split(":")[1])
    with socket.socket(type=socket.SOCK_DGRAM) as peer, soon(lambda: peer.sendto(b"late", address)):
        assert next(iter(port.receiver())).data.endswith(b"late")


def test_waits_end_and_bad_input_is_refused():
    port = wv.PacketPort(udp="127.0.0.1:0", timeout=HOUR)
    receiver = port.receiver()
    with pytest.raises(TimeoutError):
        receiver.receive(timeout=0.03)
    with ends_by_ctrl_c():
        receiver.receive()
    for call, cause in [
        (lambda: port.receiver(1), "no queue 1"),
        (lambda: receiver.receive(0), "1 or more"),
        (lambda: port.sender().send(bytes(1 << 20)), "a frame has from 1 to"),
        (lambda: wv.PacketPort(file=CAPTURE, rules="nonsense here"), "nonsense"),
    ]:
        with pytest.raises((ValueError, IndexError, wv.Error), match=cause):
            call()
    with soon(port.close), pytest.raises(wv.ClosedError):
        receiver.receive()
