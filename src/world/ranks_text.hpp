#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace wv::world {

/// "rank 3" or "ranks 1, 4-7", from an ascending list. A long one is cut short.
std::string name_ranks(std::span<const std::uint32_t> ranks);

}  // namespace wv::world
