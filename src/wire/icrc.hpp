// The invariant CRC. It covers the IP and UDP headers too, less the fields that routers change.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/ip_address.hpp"

namespace wv::wire {

/// The ICRC for the packets of one flow. The part that they share is prepared once.
class Icrc {
 public:
  Icrc(const base::SocketAddress& source, const base::SocketAddress& destination);

  /// For a packet in two pieces; the padding is implied, and zero. `ip_id` is the IPv4
  /// identification that it will be sent with, along with the don't-fragment flag.
  std::uint32_t compute(std::span<const std::byte> headers, std::span<const std::byte> payload,
                        std::uint16_t ip_id) const;

  /// Checks a whole packet, and returns the IPv4 identification under which it is intact (zero for
  /// IPv6). A UDP socket does not show that field: `likely_id` is tried first, and otherwise it is
  /// solved for. The caller decides which to believe; believing any leaves 16 check bits.
  std::optional<std::uint16_t> verify(std::span<const std::byte> packet,
                                      std::uint16_t likely_id) const;
};

}  // namespace wv::wire
