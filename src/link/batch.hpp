// Packets that the kernel takes in one call and cuts up again.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "link/route.hpp"

namespace wv::link {

/// Packets in one send call. Their IPv4 identifications count from 0, so ours are all below this.
inline constexpr std::uint32_t kMaxBatchPackets = 64;

/// A payload's start is asked for when it joins a batch, and the rest one checksum ahead.
inline constexpr std::size_t kPrefetchedFirst = 1024;

inline void prefetch(std::span<const std::byte> payload, std::size_t from, std::size_t to) {
  for (; from < std::min(to, payload.size()); from += 64) __builtin_prefetch(&payload[from], 0, 2);
}

struct Batch {
  /// With its Ethernet, IP and UDP headers, a batch stays under the 64 KiB that a device takes.
  static constexpr std::size_t kMaxBytes = 65536 - 128;

  /// A packet is `head`, `payload` and `tail`. A copied payload is part of `head`.
  struct Entry {
    std::span<std::byte> head;
    std::span<const std::byte> payload;
    std::span<std::byte> tail;  ///< Ends with the ICRC. In `buffer` it follows `head`.
    std::optional<std::uint32_t> corrupt;
  };

  /// What became of its packets.
  struct Outcome {
    std::uint32_t calls = 0;
    std::uint32_t sent = 0;
    std::uint32_t refused = 0;
    int error = 0;
  };

  Route route;
  std::size_t count = 0;
  std::size_t segment_size = 0;
  Outcome outcome;
  std::array<Entry, kMaxBatchPackets> entries{};
  alignas(64) std::array<std::byte, kMaxBytes> buffer;  // Left unset, so that it is not resident.
};

}  // namespace wv::link
