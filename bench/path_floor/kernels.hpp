#pragma once

#include <cstdint>
#include <span>

#include "lane.hpp"

namespace wv::skeleton {

/// Launches `count` round trips, out on the first lane and back on the second.
void launch_ping_pong(std::span<const Lane> lanes, std::uint64_t count);

/// Launches `count` writes on each lane.
void launch_writes(std::span<const Lane> lanes, std::uint64_t count);

}  // namespace wv::skeleton
