// Random-looking data that the CPU and a kernel can both compute from a seed.
#pragma once

#include <cstddef>
#include <cstdint>

#include "warpverbs/detail/annotations.hpp"

namespace wv::test {

/// The seed of memory that nothing should have written. All its bytes are the same.
inline constexpr std::uint64_t kPoison = 0;
inline constexpr std::uint64_t kPoisonWord = 0xa5a5'a5a5'a5a5'a5a5;

WV_HOST_DEVICE constexpr std::uint64_t pattern_word(std::uint64_t seed, std::uint64_t index) {
  if (seed == kPoison) return kPoisonWord;
  std::uint64_t word = (index + (seed << 36)) * 0xd1b5'4a32'd192'ed03;
  word = (word ^ word >> 29) * 0x8cb9'2ba7'2f3d'8dd7;
  return word ^ word >> 32;
}

WV_HOST_DEVICE constexpr std::byte pattern_byte(std::uint64_t seed, std::uint64_t offset) {
  return static_cast<std::byte>(pattern_word(seed, offset / 8) >> (offset % 8 * 8));
}

}  // namespace wv::test
