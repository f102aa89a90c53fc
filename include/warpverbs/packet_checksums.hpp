// The Internet checksum (RFC 1071), in one thread of a kernel or of the CPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "warpverbs/packet_headers.hpp"

namespace wv {

/// A running ones'-complement sum.
class Checksum {
 public:
  WV_HOST_DEVICE Checksum& add(std::uint32_t value) {
    sum_ += value;
    return *this;
  }

  /// Only the last run may have an odd size.
  WV_HOST_DEVICE Checksum& add(const std::byte* data, std::uint32_t size) {
    for (; size >= 2; size -= 2, data += 2) sum_ += load_be16(data);
    return add(size != 0 ? load_u8(data) << 8 : 0);
  }

  /// What to store in the field, if it was summed as zero. Zero, if a right one was summed too.
  WV_HOST_DEVICE std::uint16_t value() const {
    std::uint64_t sum = sum_;
    while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
    return static_cast<std::uint16_t>(~sum);
  }

 private:
  std::uint64_t sum_ = 0;
};

/// A checksum after one 16-bit word of what it covers has changed (RFC 1624).
WV_HOST_DEVICE inline std::uint16_t update_checksum(std::uint16_t checksum, std::uint16_t before,
                                                    std::uint16_t after) {
  return Checksum().add(checksum ^ 0xffffU).add(before ^ 0xffffU).add(after).value();
}

namespace detail {

/// Zero if there is no whole IPv4 header.
WV_HOST_DEVICE inline std::uint32_t ipv4_header_size(const std::byte* data,
                                                     const PacketHeaders& headers) {
  if (headers.ip_version != 4) return 0;
  const std::uint32_t size = (load_u8(data + headers.network_offset) & 0xf) * 4;
  return headers.network_offset + size <= headers.payload_offset ? size : 0;
}

/// Zero if the packet does not hold all that the checksum covers.
WV_HOST_DEVICE inline std::uint32_t transport_checksum_offset(const PacketHeaders& headers) {
  if (!headers.has_transport_header || headers.is_fragment || headers.truncated ||
      headers.malformed) {
    return 0;
  }
  if (headers.transport == TransportProtocol::tcp) return headers.transport_offset + 16;
  return headers.transport_offset + (headers.transport == TransportProtocol::udp ? 6 : 2);
}

WV_HOST_DEVICE inline std::uint16_t sum_transport(const std::byte* data,
                                                  const PacketHeaders& headers) {
  const std::uint32_t size =
      headers.payload_offset + headers.payload_length - headers.transport_offset;
  Checksum sum;
  if (headers.transport != TransportProtocol::icmp) {
    sum.add(data + headers.source_offset, headers.address_size());
    sum.add(data + headers.final_destination_offset, headers.address_size());
    sum.add(headers.ip_protocol).add(size);
  }
  return sum.add(data + headers.transport_offset, size).value();
}

}  // namespace detail

/// False if the IPv4 header's checksum is wrong, or that of UDP, TCP or ICMP. One that cannot be
/// checked passes: that of a fragment or a truncated or malformed packet, and UDP's zero.
WV_HOST_DEVICE inline bool verify_checksums(const Packet& packet, const PacketHeaders& headers) {
  const std::uint32_t size = detail::ipv4_header_size(packet.data, headers);
  if (size != 0 && Checksum().add(packet.data + headers.network_offset, size).value() != 0) {
    return false;
  }
  const std::uint32_t field = detail::transport_checksum_offset(headers);
  if (field == 0) return true;
  if (headers.transport == TransportProtocol::udp && load_be16(packet.data + field) == 0) {
    return true;
  }
  return detail::sum_transport(packet.data, headers) == 0;
}

/// Computes and stores those same checksums in a frame whose other fields are final.
WV_HOST_DEVICE inline void fill_checksums(std::byte* frame, std::uint32_t length,
                                          LinkType link = LinkType::ethernet) {
  const PacketHeaders headers = parse_headers({frame, length, length, 0, 0, link});
  if (const std::uint32_t size = detail::ipv4_header_size(frame, headers); size != 0) {
    std::byte* ip = frame + headers.network_offset;
    store_be16(ip + 10, 0);
    store_be16(ip + 10, Checksum().add(ip, size).value());
  }
  if (const std::uint32_t field = detail::transport_checksum_offset(headers); field != 0) {
    store_be16(frame + field, 0);
    const std::uint16_t sum = detail::sum_transport(frame, headers);
    store_be16(frame + field,
               sum == 0 && headers.transport == TransportProtocol::udp ? 0xffff : sum);
  }
}

}  // namespace wv
