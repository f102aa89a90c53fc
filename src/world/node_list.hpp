#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace wv::world {

inline constexpr std::size_t kMaxNodeListSize = 65536;  ///< Characters.
inline constexpr std::uint64_t kMaxNodes = 1U << 20;

/// All that a rank needs from a list of nodes.
struct NodeList {
  std::string first;
  std::uint64_t count = 0;
};

/// Reads Slurm's compressed form, such as "gpu[01-04,07],a[1-2]b[3-4]", without expanding it.
/// Throws an `Error` that starts with `what` for anything else.
NodeList parse_node_list(std::string_view what, std::string_view text);

}  // namespace wv::world
