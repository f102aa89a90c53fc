"""Builds packets, and the files that capture tools save them in."""

import socket
import struct
from collections.abc import Sequence
from pathlib import Path

ETHERNET, RAW_IP, COOKED, COOKED_V2, LOOPBACK = 1, 101, 113, 276, 0
IPV4, ARP, IPV6 = 0x0800, 0x0806, 0x86DD
ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
MAC = bytes.fromhex("020000000001")
DATA = Path(__file__).resolve().parents[1] / "data"
RECORDED = sorted([*DATA.glob("captures/*.pcap"), *DATA.glob("packets/*.pcap")])

Packet = tuple[int, bytes]  # An EtherType, and what follows it.


def address(text: str) -> bytes:
    return socket.inet_pton(socket.AF_INET6 if ":" in text else socket.AF_INET, text)


def with_checksum(data: bytes, at: int, pseudo_header: bytes = b"") -> bytes:
    covered = pseudo_header + data + bytes(len(data) % 2)
    total = -int.from_bytes(covered, "big") % 0xFFFF
    return data[:at] + struct.pack("!H", total) + data[at + 2 :]


def udp(port: int, payload: bytes) -> bytes:
    return struct.pack("!HHHH", 40000, port, 8 + len(payload), 0) + payload


def tcp(port: int, payload: bytes, options: bytes = b"") -> bytes:
    size = (5 + len(options) // 4) << 4
    return struct.pack("!HHIIBBHI", 40001, port, 1, 1, size, 0x18, 999, 0) + options + payload


def ipv4(
    protocol: int, body: bytes, to: str = "10.0.0.2", fragment: int = 0, options: bytes = b""
) -> Packet:
    size = 20 + len(options)
    header = struct.pack(
        "!BBHHHBBH", 0x40 | size // 4, 0, size + len(body), 7, fragment, 64, protocol, 0
    )
    return IPV4, with_checksum(header + address("10.0.0.1") + address(to) + options, 10) + body


def ipv6(
    protocol: int, body: bytes, to: str = "fd00::2", extensions: Sequence[tuple[int, bytes]] = ()
) -> Packet:
    """Each extension is its number, and its header without the first byte."""
    for number, rest in reversed(extensions):
        body, protocol = bytes([protocol]) + rest + body, number
    header = struct.pack("!IHBB", 6 << 28, len(body), protocol, 255)
    return IPV6, header + address("fd00::1") + address(to) + body


def icmpv6(message: bytes, to: str) -> Packet:
    pseudo_header = address("fd00::1") + address(to) + struct.pack("!II", len(message), ICMPV6)
    return ipv6(ICMPV6, with_checksum(message, 2, pseudo_header), to)


def ping(to: str, payload: bytes = b"are you there?!") -> Packet:
    if ":" in to:
        return icmpv6(struct.pack("!BBHHH", 128, 0, 0, 5, 1) + payload, to)
    return ipv4(ICMP, with_checksum(struct.pack("!BBHHH", 8, 0, 0, 5, 1) + payload, 2), to)


def who_has(target: str) -> Packet:
    if ":" in target:
        return icmpv6(bytes([135]) + bytes(7) + address(target), "ff02::1:ff00:99")
    header = struct.pack("!HHBBH", 1, IPV4, 6, 4, 1)
    return ARP, header + MAC + address("10.0.0.1") + bytes(6) + address(target)


def tagged(packet: Packet, tag_type: int = 0x8100) -> Packet:
    return tag_type, struct.pack("!HH", 5, packet[0]) + packet[1]


def mixture() -> list[Packet]:
    """VLAN tags, IP options, IPv6 extension headers, fragments and jumbo frames."""
    padding = bytes([0, 1, 4, 0, 0, 0, 0])
    routing = bytes([2, 2, 0, 0, 0, 0, 0]) + address("fd00::2")
    authentication = bytes([4, 0, 0]) + bytes(range(20))
    chain = [(0, padding), (43, routing), (51, authentication), (60, padding)]
    long = udp(40005, b"needle" + bytes(2986))
    packets = [
        ipv4(UDP, udp(40002, b"a needle, a neeneedle, aaaa")),
        ipv4(UDP, udp(40002, b"")),
        ipv4(UDP, udp(40003, bytes(8960) + b"needle")),
        ipv4(TCP, tcp(40004, b"needl", options=bytes([1] * 12)), options=bytes([1] * 8)),
        ipv4(253, b"experimental"),
        ipv6(UDP, udp(40002, b"needle"), extensions=chain),
        ipv6(TCP, tcp(40004, bytes(8900) + b"needle"), to="::ffff:10.0.0.2"),
        ipv6(59, b""),
        ping("10.0.0.2"),
        ping("fd00::2"),
        # An error quotes a UDP packet, and is not one.
        ipv4(ICMP, bytes([3, 3]) + bytes(6) + ipv4(UDP, udp(40002, b""))[1]),
        who_has("10.0.0.2"),
        (0x88B5, b"neither IP nor ARP"),
    ]
    for at in range(0, len(long), 1000):
        piece, more = long[at : at + 1000], at + 1000 < len(long)
        packets.append(ipv4(UDP, piece, fragment=at // 8 | more << 13))
        packets.append(ipv6(UDP, piece, extensions=[(44, struct.pack("!BHI", 0, at | more, 9))]))
    return packets + [tagged(p) for p in packets] + [tagged(tagged(p), 0x88A8) for p in packets]


def many_flows(count: int, rounds: int) -> list[Packet]:
    packets = [ipv4(UDP, udp(i % 50000, b"x"), to=f"10.1.0.{i // 50000}") for i in range(count)]
    return packets * rounds


def frames(packets: Sequence[Packet], link: int = ETHERNET) -> list[bytes]:
    if link == RAW_IP:
        return [body for kind, body in packets if kind in (IPV4, IPV6)]
    if link == LOOPBACK:
        families = {IPV4: 2, IPV6: 30}
        return [
            struct.pack("<I", families[kind]) + body for kind, body in packets if kind in families
        ]
    if link == COOKED:
        return [struct.pack("!HHH8sH", 0, 1, 6, MAC, kind) + body for kind, body in packets]
    if link == COOKED_V2:
        return [struct.pack("!HHIHBB8s", kind, 0, 2, 1, 0, 6, MAC) + body for kind, body in packets]
    return [
        (b"\xff" * 6 + MAC + struct.pack("!H", kind) + body).ljust(60, b"\0")
        for kind, body in packets
    ]


def pcap(
    packets: Sequence[Packet],
    link: int = ETHERNET,
    order: str = "<",
    nano: bool = False,
    snap: int = 262144,
) -> bytes:
    """The packets are 1,001 units of time apart."""
    parts = [
        struct.pack(order + "IHHIIII", 0xA1B23C4D if nano else 0xA1B2C3D4, 2, 4, 0, 0, snap, link)
    ]
    for index, frame in enumerate(frames(packets, link)):
        seconds, rest = divmod(index * 1001, 10**9 if nano else 10**6)
        header = struct.pack(
            order + "IIII", 1_700_000_000 + seconds, rest, len(frame[:snap]), len(frame)
        )
        parts += [header, frame[:snap]]
    return b"".join(parts)


def pcapng(
    packets: Sequence[Packet], order: str = "<", link: int = ETHERNET, snaps: Sequence[int] = (0,)
) -> bytes:
    """With nanosecond stamps. There is an interface for each snap length, and they take turns."""

    def block(kind: int, body: bytes) -> bytes:
        body += bytes(-len(body) % 4)
        size = struct.pack(order + "I", len(body) + 12)
        return struct.pack(order + "I", kind) + size + body + size

    parts = [
        block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1)),
        *(block(1, struct.pack(order + "HHIHHB3xI", link, 0, snap, 9, 1, 9, 0)) for snap in snaps),
    ]
    for index, frame in enumerate(frames(packets, link)):
        time = divmod(1_700_000_000 * 10**9 + index * 1001, 2**32)
        interface = index % len(snaps)
        kept = frame[: snaps[interface] or None]
        header = struct.pack(order + "5I", interface, *time, len(kept), len(frame))
        parts.append(block(6, header + kept))
    return b"".join(parts)


def as_people_save_it(packets: Sequence[Packet]) -> dict[str, bytes]:
    return {
        "plain.pcap": pcap(packets),
        "big-endian nanoseconds snap 128 cut off.pcap": pcap(
            packets, order=">", nano=True, snap=128
        )[:-9],
        "big-endian merged.pcapng": pcapng(packets, ">", snaps=(128, 65535, 0)),
        "any.pcap": pcap(packets, COOKED),
        "any-v2.pcap": pcap(packets, COOKED_V2),
        "raw.pcap": pcap(packets, RAW_IP),
        "loopback.pcap": pcap(packets, LOOPBACK),
    }
