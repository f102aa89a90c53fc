// The 40 bytes that come before a datagram's payload in its receive: the "GRH" of the verbs API.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/ip_address.hpp"
#include "wire/packet.hpp"

namespace wv::wire {

using RoutingHeader = std::array<std::byte, 40>;

/// The IP header round a packet, as far as the receiver knows it.
struct Envelope {
  base::IpAddress source;
  base::IpAddress destination;  ///< The group, for multicast.
  std::uint16_t ip_id = 0;      ///< IPv4 only.
  std::uint8_t hop_limit = 64;
  std::uint8_t traffic_class = 0;
  std::uint32_t flow_label = 0;  ///< IPv6 only.
};

/// The IPv6 header; or 20 zeros and then the IPv4 header, whose checksum is how programs tell the
/// two apart.
RoutingHeader routing_header(const Envelope& envelope, const Packet& packet);

}  // namespace wv::wire
