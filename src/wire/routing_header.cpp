#include "wire/routing_header.hpp"

#include <cstring>

#include "wire/byte_order.hpp"

namespace wv::wire {
namespace {

constexpr std::uint32_t kUdp = 17;
constexpr std::uint32_t kDontFragment = 0x4000;

void write_ipv4(std::byte* to, const Envelope& envelope, std::uint32_t udp_size) {
  const auto size = static_cast<std::uint32_t>(kIpv4HeaderSize + udp_size);
  store(to, 0x45000000U | std::uint32_t{envelope.traffic_class} << 16 | size);
  store(to + 4, std::uint32_t{envelope.ip_id} << 16 | kDontFragment);
  store(to + 8, std::uint32_t{envelope.hop_limit} << 24 | kUdp << 16);
  std::memcpy(to + 12, &envelope.source.bytes[12], 4);
  std::memcpy(to + 16, &envelope.destination.bytes[12], 4);
  std::uint32_t sum = 0;
  for (std::size_t at = 0; at < kIpv4HeaderSize; at += 2) sum += load<std::uint16_t>(to + at);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  store(to + 10, static_cast<std::uint16_t>(~sum));
}

void write_ipv6(std::byte* to, const Envelope& envelope, std::uint32_t udp_size) {
  store(to, 0x60000000U | std::uint32_t{envelope.traffic_class} << 20 |
                (envelope.flow_label & 0xfffff));
  store(to + 4, udp_size << 16 | kUdp << 8 | std::uint32_t{envelope.hop_limit});
  std::memcpy(to + 8, envelope.source.bytes.data(), 16);
  std::memcpy(to + 24, envelope.destination.bytes.data(), 16);
}

}  // namespace

RoutingHeader routing_header(const Envelope& envelope, const Packet& packet) {
  const auto udp_size = static_cast<std::uint32_t>(
      kUdpHeaderSize + packet_size(packet.headers.opcode, packet.payload.size()));
  RoutingHeader header{};
  if (envelope.source.is_v4()) {
    write_ipv4(&header[header.size() - kIpv4HeaderSize], envelope, udp_size);
  } else {
    write_ipv6(header.data(), envelope, udp_size);
  }
  return header;
}

}  // namespace wv::wire
