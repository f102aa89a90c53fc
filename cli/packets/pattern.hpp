// Searching a payload for a string of bytes, in time that grows only with the payload.
#pragma once

#include <cstdint>
#include <string_view>

#include "warpverbs/packet_headers.hpp"

namespace wv::cli {

inline constexpr std::uint32_t kMaxPatterns = 64;
inline constexpr std::uint32_t kMaxPatternSize = 1024;

/// Knuth, Morris and Pratt's search.
struct Pattern {
  /// From 1 to `kMaxPatternSize` bytes.
  void set(std::string_view text) {
    size = static_cast<std::uint32_t>(text.size());
    text.copy(reinterpret_cast<char*>(bytes), size);
    fallback[1] = 0;
    for (std::uint32_t i = 1; i < size; ++i) fallback[i + 1] = advance(fallback[i], bytes[i]);
  }

  /// Those that overlap count too.
  WV_HOST_DEVICE std::uint32_t occurrences(const std::byte* data, std::uint32_t length) const {
    std::uint32_t count = 0;
    for (std::uint32_t i = 0, matched = 0; i < length; ++i) {
      matched = advance(matched, load_u8(data + i));
      if (matched != size) continue;
      ++count;
      matched = fallback[matched];
    }
    return count;
  }

  WV_HOST_DEVICE std::uint16_t advance(std::uint32_t matched, std::uint8_t next) const {
    while (matched != 0 && bytes[matched] != next) matched = fallback[matched];
    return static_cast<std::uint16_t>(bytes[matched] == next ? matched + 1 : 0);
  }

  std::uint32_t size;
  std::uint8_t bytes[kMaxPatternSize];
  /// For each length that has matched, the longest shorter one that then matches too.
  std::uint16_t fallback[kMaxPatternSize + 1];
};

}  // namespace wv::cli
