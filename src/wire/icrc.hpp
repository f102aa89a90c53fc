// The invariant CRC. It covers the IP and UDP headers too, less the fields that routers change.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/ip_address.hpp"
#include "wire/byte_order.hpp"

namespace wv::wire {

/// The ICRC for the packets of one flow. The part that they share is prepared once.
class Icrc {
 public:
  Icrc(const base::SocketAddress& source, const base::SocketAddress& destination);

  /// For a packet in two pieces; the padding is implied, and zero. `ip_id` is the IPv4
  /// identification that it will be sent with, along with the don't-fragment flag. A packet in one
  /// piece, padded, is cheapest as `headers` alone. Its whole size must pass `is_packet_size`.
  std::uint32_t compute(std::span<const std::byte> headers, std::span<const std::byte> payload,
                        std::uint16_t ip_id) const;

  /// Checks a whole packet, and returns the IPv4 identification under which it is intact (zero for
  /// IPv6). A UDP socket does not show that field: `likely_id` is tried first, and otherwise it is
  /// solved for. The caller decides which to believe; believing any leaves 16 check bits.
  std::optional<std::uint16_t> verify(std::span<const std::byte> packet,
                                      std::uint16_t likely_id) const;
  /// Whether a packet, of a size that `verify` has passed, is intact under that identification.
  bool holds(std::span<const std::byte> packet, std::uint16_t ip_id) const {
    return mismatch(packet, ip_id) == 0;
  }

 private:
  std::uint32_t mismatch(std::span<const std::byte> packet, std::uint16_t ip_id) const;
  struct Tables;
  std::uint32_t start(std::size_t covered, std::byte masked, std::uint16_t ip_id) const;

  const Tables* tables_;
  std::uint32_t flow_ = 0;  ///< The register after IP and UDP headers with no lengths and no ID.
  bool ipv4_;
};

/// Writes `icrc` as it travels, to `kIcrcSize` bytes.
inline void store_icrc(std::byte* to, std::uint32_t icrc) {
  store<std::uint32_t, std::endian::little>(to, icrc);
}

}  // namespace wv::wire
