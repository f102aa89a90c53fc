#include "world/ranks_text.hpp"

#include <fmt/format.h>

namespace wv::world {

std::string name_ranks(std::span<const std::uint32_t> ranks) {
  constexpr std::size_t kLongEnough = 100;
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0; first < ranks.size();) {
    if (text.size() > kLongEnough) return fmt::format("{} and {} more", text, ranks.size() - first);
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (last > first) text += fmt::format("-{}", ranks[last]);
    first = last + 1;
  }
  return text;
}

}  // namespace wv::world
