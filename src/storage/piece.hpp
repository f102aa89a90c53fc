#pragma once

#include <cstddef>
#include <cstdint>

#include "warpverbs/storage_result.hpp"

namespace wv::storage {

/// A bounded transfer between host memory and a file.
struct Piece {
  IoKind kind = IoKind::read;
  std::byte* memory = nullptr;
  std::uint32_t size = 0;
  std::uint64_t offset = 0;
  IoResult result{};
};

/// The most that a thread has under way at once.
inline constexpr std::uint32_t kPiecesPerTurn = 32;

constexpr std::uint64_t round_down(std::uint64_t value, std::uint64_t unit) {
  return value - value % unit;
}
constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return round_down(value + unit - 1, unit);
}

}  // namespace wv::storage
