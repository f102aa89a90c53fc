// Links on loopback, and what arrives on them.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <memory>
#include <string>
#include <vector>

#include "link/udp_link.hpp"
#include "wire/reference.hpp"

namespace wv::test {

inline constexpr auto kStable = wire::PacketSink::Payload::stable;
inline constexpr auto kFleeting = wire::PacketSink::Payload::fleeting;

/// A loopback address that no other process picks, so that its ports are all free.
inline std::string own_loopback() {
  const auto id = static_cast<unsigned>(getpid());  // At most 22 bits.
  return "127." + std::to_string(128 + (id >> 16)) + "." + std::to_string(id >> 8 & 255) + "." +
         std::to_string(id & 255);
}

inline std::unique_ptr<link::UdpLink> open_link(Settings settings = {},
                                                const std::string& address = own_loopback()) {
  settings.ports = {24000, 28000};
  return std::move(link::UdpLink::open(link::find_interface(address), settings, 1).at(0));
}

inline wire::Headers numbered(std::uint32_t number, std::uint32_t queue = 0x100) {
  return {.opcode = wire::Opcode::send_only, .destination_queue = queue, .psn = wire::Psn(number)};
}

inline bool becomes_readable(int descriptor) {
  pollfd wanted{descriptor, POLLIN, 0};
  return poll(&wanted, 1, 30'000) == 1;
}

/// An `Arrival` that owns its payload.
struct Kept {
  wire::Headers headers;
  Bytes payload;
  base::SocketAddress source;
  bool intact;
  std::uint16_t ip_id;
};

/// Receives until the link has seen `total` packets since it was opened, malformed ones included.
inline std::vector<Kept> receive_until(link::UdpLink& link, std::uint64_t total) {
  std::vector<Kept> kept;
  Bytes buffer(link::kReceiveSize);
  while (link.counters().packets_received < total && becomes_readable(link.descriptor())) {
    for (const link::Arrival& arrival : link.receive(buffer).arrivals) {
      for (std::uint32_t index = 0; index < arrival.packets(); ++index) {
        const link::Arrival each = arrival.alone(index);
        kept.push_back({each.packet.headers, copy_of(each.packet.payload), each.source, each.intact,
                        each.ip_id});
      }
    }
  }
  return kept;
}

}  // namespace wv::test
