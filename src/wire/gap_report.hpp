#pragma once

#include <cstdint>

namespace wv::wire {

/// Between two ends that have agreed on selective repeat, a sequence NAK acknowledges nothing. It
/// names the first missing packet, and its message number says which run behind that one is held.
struct GapReport {
  std::uint32_t offset = 0;  ///< Of the run from the missing packet; 12 bits.
  std::uint32_t length = 0;  ///< 12 bits.

  /// Packets behind the gap could not be held, so all must come again.
  static constexpr GapReport go_back() { return {0, 0}; }
  /// No run: it only shows that its rail works.
  static constexpr GapReport echo() { return {1, 0}; }

  static constexpr GapReport from(std::uint32_t message_number) {
    return {message_number >> 12 & 0xfff, message_number & 0xfff};
  }
  constexpr std::uint32_t message_number() const { return offset << 12 | length; }

  constexpr bool operator==(const GapReport&) const = default;
};

}  // namespace wv::wire
