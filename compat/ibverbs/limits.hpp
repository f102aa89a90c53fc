// What the device reports as its limits, and refuses to go past.
#pragma once

#include <cstdint>

#include "warpverbs/limits.hpp"

namespace wv::ibverbs {

inline constexpr std::uint8_t kPort = 1;
inline constexpr std::uint16_t kDefaultPartition = 0xffff;
/// The first two both hold the NIC's address, since programs pick either 0 or Soft-RoCE's 1.
inline constexpr std::uint32_t kGidTableSize = 4;
inline constexpr std::uint32_t kGids = 2;

inline constexpr std::uint32_t kMostObjects = 1U << 22;  ///< Of one context, of all kinds together.
inline constexpr std::uint32_t kMostWorkRequests = 32768;
inline constexpr std::uint32_t kLeastInline = 64;  ///< Granted unasked, as hardware does.
inline constexpr std::uint32_t kMostInline = 1024;
inline constexpr std::uint32_t kMostCompletions = 1U << 22;
inline constexpr std::uint32_t kMostReads = 128;
inline constexpr std::uint32_t kMostGroups = 256;
inline constexpr std::uint64_t kMostDeviceMemory = 4U << 20;  ///< Of one context.
inline constexpr int kCompletionVectors = 16;

/// 67 ms. A peer is a process, which the scheduler can keep waiting as no hardware would.
inline constexpr std::uint8_t kShortestTimeout = 14;

}  // namespace wv::ibverbs
