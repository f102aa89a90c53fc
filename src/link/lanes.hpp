// How a queue number names its lane. The kernel steers packets by the same rule.
#pragma once

#include <cstdint>

#include "warpverbs/limits.hpp"

namespace wv::link {

/// Bits 4 to 7 name the lane, modulo the number of lanes. So queue pair 1 is on the first.
inline constexpr std::uint32_t kLaneShift = 4;
static_assert(kMaxLanes == 16);

constexpr std::uint32_t lane_of(std::uint32_t number) { return (number >> kLaneShift) % kMaxLanes; }

/// Makes a number for that lane of a random one. It is even and over 255, so it is none of those
/// with a special meaning, and none of the verbs drop-in's.
constexpr std::uint32_t number_on_lane(std::uint32_t random, std::uint32_t lane) {
  return (random > 0xff ? random & ~0xf1U : 0x100) | lane << kLaneShift;
}

}  // namespace wv::link
