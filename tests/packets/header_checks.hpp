// What must hold of the parsers for any bytes at all. The tests and the fuzzer share it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "warpverbs/packet_checksums.hpp"

namespace wv::test {

/// The copy has exactly the packet's size, so that a sanitizer sees any read past it.
inline bool parses_within_bounds(std::span<const std::byte> bytes, std::uint32_t wire_length,
                                 LinkType link) {
  std::vector<std::byte> copy(bytes.begin(), bytes.end());
  Packet packet{copy.data(), static_cast<std::uint32_t>(copy.size()), wire_length, 0, 0, link};
  const PacketHeaders headers = parse_headers(packet);
  const auto holds = [&](std::uint64_t offset, std::uint64_t size) {
    return offset + size <= copy.size();
  };
  // Volatile, so that their reads are not optimised away.
  [[maybe_unused]] volatile const std::uint32_t hash = flow_hash(packet, headers);
  [[maybe_unused]] volatile const bool is_right = verify_checksums(packet, headers);
  const bool in_bounds = holds(headers.payload_offset, headers.payload_length) &&
                         holds(headers.source_offset, headers.address_size()) &&
                         holds(headers.destination_offset, headers.address_size()) &&
                         holds(headers.final_destination_offset, headers.address_size()) &&
                         holds(headers.transport_offset, headers.has_transport_header ? 8 : 0);
  fill_checksums(copy.data(), packet.length, link);
  packet.wire_length = packet.length;
  return in_bounds && verify_checksums(packet, parse_headers(packet));
}

}  // namespace wv::test
