// Parses Ethernet, VLAN, IPv4, IPv6, UDP, TCP and ICMP, in one thread of a kernel or of the CPU.
// Whatever the headers claim, nothing outside the packet's `length` is read.
#pragma once

#include <cstddef>
#include <cstdint>

#include "warpverbs/detail/annotations.hpp"
#include "warpverbs/packet.hpp"

namespace wv {

/// Fields in network byte order, at any alignment.
WV_HOST_DEVICE inline std::uint8_t load_u8(const std::byte* at) {
  return static_cast<std::uint8_t>(*at);
}
WV_HOST_DEVICE inline std::uint16_t load_be16(const std::byte* at) {
  return static_cast<std::uint16_t>(load_u8(at) << 8 | load_u8(at + 1));
}
WV_HOST_DEVICE inline std::uint32_t load_be32(const std::byte* at) {
  return std::uint32_t{load_be16(at)} << 16 | load_be16(at + 2);
}
WV_HOST_DEVICE inline void store_be16(std::byte* at, std::uint32_t value) {
  at[0] = static_cast<std::byte>(value >> 8 & 0xff);
  at[1] = static_cast<std::byte>(value & 0xff);
}
WV_HOST_DEVICE inline void store_be32(std::byte* at, std::uint32_t value) {
  store_be16(at, value >> 16);
  store_be16(at + 2, value);
}

inline constexpr std::uint16_t kEtherTypeIpv4 = 0x0800;
inline constexpr std::uint16_t kEtherTypeArp = 0x0806;
inline constexpr std::uint16_t kEtherTypeIpv6 = 0x86dd;

/// Their values are the IP protocol numbers.
enum class TransportProtocol : std::uint8_t { none = 0, icmp = 1, tcp = 6, udp = 17, icmpv6 = 58 };

/// The outermost headers of a packet: tunnels are not entered, nor fragments reassembled. Offsets
/// count from `Packet::data`. A field of a header that is missing is zero.
struct PacketHeaders {
  std::uint16_t ether_type = 0;  ///< After the VLAN tags.
  std::uint16_t vlan_count = 0;
  std::uint16_t outer_vlan = 0;  ///< The identifiers of the first tag and of the last.
  std::uint16_t inner_vlan = 0;
  std::uint32_t network_offset = 0;

  std::uint8_t ip_version = 0;   ///< 4 or 6 if the fixed part of that header is there.
  std::uint8_t ip_protocol = 0;  ///< After IPv6's extension headers.
  bool is_fragment = false;
  std::uint32_t fragment_offset = 0;  ///< Bytes. Only the first fragment has a transport header.
  std::uint32_t source_offset = 0;    ///< Of the IP addresses, which have `address_size()` bytes.
  std::uint32_t destination_offset = 0;
  /// The same, unless an IPv6 routing header names a later one. Checksums cover this.
  std::uint32_t final_destination_offset = 0;

  /// Set if that header began in the packet on the wire. It is whole if `has_transport_header`.
  TransportProtocol transport = TransportProtocol::none;
  bool has_transport_header = false;
  std::uint32_t transport_offset = 0;
  std::uint16_t source_port = 0;
  std::uint16_t destination_port = 0;
  std::uint32_t tcp_sequence = 0;
  std::uint32_t tcp_acknowledgement = 0;
  std::uint8_t tcp_flags = 0;
  std::uint8_t icmp_type = 0;
  std::uint8_t icmp_code = 0;

  /// What follows the last known header, without padding; empty if that header is not whole.
  /// It always lies within the packet.
  std::uint32_t payload_offset = 0;
  std::uint32_t payload_length = 0;

  bool truncated = false;  ///< The capture kept less than the headers or their lengths cover.
  bool malformed = false;  ///< A header contradicts itself, or the packet's length on the wire.

  WV_HOST_DEVICE std::uint32_t address_size() const { return ip_version == 6 ? 16 : ip_version; }
};

namespace detail {

class HeaderParser {
 public:
  WV_HOST_DEVICE explicit HeaderParser(const Packet& packet)
      : data_(packet.data),
        end_(packet.length),
        wire_end_(packet.wire_length > packet.length ? packet.wire_length : packet.length) {}

  WV_HOST_DEVICE WV_INLINE PacketHeaders parse(LinkType link) {
    const bool whole = parse_link(link) && parse_network() && parse_transport();
    found_.payload_offset = at_;
    found_.payload_length = whole ? end_ - at_ : 0;
    return found_;
  }

 private:
  WV_HOST_DEVICE std::uint8_t u8(std::uint32_t offset) const {
    return load_u8(data_ + at_ + offset);
  }
  WV_HOST_DEVICE std::uint16_t u16(std::uint32_t offset) const {
    return load_be16(data_ + at_ + offset);
  }

  /// Every read follows one of these. `at_ <= end_ <= wire_end_` always holds.
  WV_HOST_DEVICE bool has(std::uint32_t size) {
    if (size <= end_ - at_) return true;
    if (size > wire_end_ - at_) return reject();
    found_.truncated = true;
    return false;
  }
  WV_HOST_DEVICE bool skip(std::uint32_t size) {
    if (!has(size)) return false;
    at_ += size;
    return true;
  }
  WV_HOST_DEVICE bool reject() {
    found_.malformed = true;
    return false;
  }
  /// A header says that the packet ends `size` bytes from here.
  WV_HOST_DEVICE void end_after(std::uint32_t size) {
    if (has(size)) end_ = at_ + size;
    if (size < wire_end_ - at_) wire_end_ = at_ + size;
  }

  WV_HOST_DEVICE WV_INLINE bool parse_link(LinkType link) {
    std::uint16_t& type = found_.ether_type;
    if (link == LinkType::raw_ip || link == LinkType::bsd_loopback) {
      if (!skip(link == LinkType::raw_ip ? 0 : 4) || !has(1)) return false;
      if (u8(0) >> 4 == 4) type = kEtherTypeIpv4;
      if (u8(0) >> 4 == 6) type = kEtherTypeIpv6;
      return true;
    }
    const std::uint32_t size = link == LinkType::ethernet       ? 14
                               : link == LinkType::linux_cooked ? 16
                                                                : 20;
    if (!has(size)) return false;
    type = u16(link == LinkType::linux_cooked_v2 ? 0 : size - 2);
    at_ = size;
    for (; type == 0x8100 || type == 0x88a8 || type == 0x9100; at_ += 4) {
      if (!has(4)) return false;
      found_.inner_vlan = u16(0) & 0xfff;
      if (found_.vlan_count == 0) found_.outer_vlan = found_.inner_vlan;
      if (found_.vlan_count < 0xffff) ++found_.vlan_count;
      type = u16(2);
    }
    // An 802.3 length, then LLC and a SNAP header that carries an EtherType.
    if (type <= 1500 && end_ - at_ >= 8 && u16(0) == 0xaaaa && u16(2) == 0x0300 && u16(4) == 0) {
      type = u16(6);
      at_ += 8;
    }
    return true;
  }

  WV_HOST_DEVICE WV_INLINE bool parse_network() {
    found_.network_offset = at_;
    if (found_.ether_type == kEtherTypeIpv4) return parse_ipv4();
    return found_.ether_type != kEtherTypeIpv6 || parse_ipv6();
  }

  WV_HOST_DEVICE void set_addresses(std::uint8_t version, std::uint32_t offset) {
    found_.ip_version = version;
    found_.source_offset = at_ + offset;
    found_.destination_offset = found_.source_offset + found_.address_size();
    found_.final_destination_offset = found_.destination_offset;
  }

  WV_HOST_DEVICE WV_INLINE bool parse_ipv4() {
    if (!has(20)) return false;
    const std::uint32_t size = (u8(0) & 0xf) * 4;
    const std::uint32_t total = u16(2);
    // A packet that is captured before segmentation offload may have no length.
    if (u8(0) >> 4 != 4 || size < 20 || (total != 0 && total < size)) return reject();
    set_addresses(4, 12);
    found_.ip_protocol = u8(9);
    found_.is_fragment = (u16(6) & 0x3fff) != 0;
    found_.fragment_offset = (u16(6) & 0x1fff) * 8;
    if (total != 0) end_after(total);
    return skip(size);
  }

  WV_HOST_DEVICE WV_INLINE bool parse_ipv6() {
    constexpr std::uint8_t kHopByHop = 0, kRouting = 43, kFragment = 44, kAuthentication = 51,
                           kNothing = 59, kOptions = 60;
    if (!has(40)) return false;
    if (u8(0) >> 4 != 6) return reject();
    set_addresses(6, 8);
    std::uint8_t& next = found_.ip_protocol;
    next = u8(6);
    if (u16(4) != 0 || next == kNothing) end_after(40 + u16(4));  // A jumbogram has no length here.
    at_ += 40;
    while (found_.fragment_offset == 0 &&
           (next == kHopByHop || next == kRouting || next == kFragment || next == kAuthentication ||
            next == kOptions)) {
      if (!has(8)) return false;
      const std::uint32_t size = next == kFragment         ? 8
                                 : next == kAuthentication ? (u8(1) + 2) * 4
                                                           : (u8(1) + 1) * 8;
      if (!has(size)) return false;
      if (next == kFragment) {
        found_.is_fragment = (u16(2) & 0xfff9) != 0;
        found_.fragment_offset = u16(2) & 0xfff8;
      } else if (next == kRouting && u8(3) != 0 && size >= 24) {
        // Segment routing lists the hops backwards.
        if (u8(2) == 4) found_.final_destination_offset = at_ + 8;
        if (u8(2) == 0 || u8(2) == 2) found_.final_destination_offset = at_ + size - 16;
      }
      next = u8(0);
      at_ += size;
    }
    return true;
  }

  WV_HOST_DEVICE WV_INLINE bool parse_transport() {
    const auto protocol = static_cast<TransportProtocol>(found_.ip_protocol);
    const bool has_ports = protocol == TransportProtocol::tcp || protocol == TransportProtocol::udp;
    const bool is_icmp =
        protocol == (found_.ip_version == 4 ? TransportProtocol::icmp : TransportProtocol::icmpv6);
    if (found_.fragment_offset != 0 || !(has_ports || is_icmp)) return true;
    if (at_ == wire_end_) return reject();
    found_.transport = protocol;
    found_.transport_offset = at_;
    if (!has(4)) return false;
    std::uint32_t size = 8;
    if (has_ports) {
      found_.source_port = u16(0);
      found_.destination_port = u16(2);
    } else {
      found_.icmp_type = u8(0);
      found_.icmp_code = u8(1);
    }
    if (!has(protocol == TransportProtocol::tcp ? 20 : 8)) return false;
    if (protocol == TransportProtocol::tcp) {
      found_.tcp_sequence = load_be32(data_ + at_ + 4);
      found_.tcp_acknowledgement = load_be32(data_ + at_ + 8);
      found_.tcp_flags = u8(13);
      size = (u8(12) >> 4) * 4;
      if (size < 20) return reject();
    } else if (protocol == TransportProtocol::udp && !found_.is_fragment) {
      if (u16(4) >= 8) {
        end_after(u16(4));
      } else if (u16(4) != 0 || found_.ip_version == 4) {
        return reject();
      }
    }
    found_.has_transport_header = skip(size);
    return found_.has_transport_header;
  }

  const std::byte* data_;
  std::uint32_t at_ = 0;
  std::uint32_t end_;
  std::uint32_t wire_end_;
  PacketHeaders found_;
};

}  // namespace detail

WV_HOST_DEVICE WV_INLINE PacketHeaders parse_headers(const Packet& packet) {
  return detail::HeaderParser(packet).parse(packet.link);
}

/// The hash by which rules spread packets. It is the same for both directions of a flow, and for
/// all the fragments of a datagram, whose ports it leaves out. It is no defence against an
/// attacker.
WV_HOST_DEVICE inline std::uint32_t flow_hash(const Packet& packet, const PacketHeaders& headers) {
  constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
  std::uint64_t sum = headers.ether_type;
  for (int side = 0; side < 2; ++side) {
    const bool source = side == 0;
    const std::uint32_t offset = source ? headers.source_offset : headers.destination_offset;
    std::uint64_t end = source ? headers.source_port : headers.destination_port;
    end = headers.is_fragment ? 0 : end * kOdd;
    for (std::uint32_t i = 0; i < headers.address_size(); i += 4) {
      end = (end ^ load_be32(packet.data + offset + i)) * kOdd;
      end ^= end >> 32;
    }
    sum += end;
  }
  return static_cast<std::uint32_t>(sum * kOdd >> 32);
}

}  // namespace wv
