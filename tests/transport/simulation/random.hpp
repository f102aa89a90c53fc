#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>

#include "base/clock.hpp"

namespace wv::test {

/// The same numbers from the same seed with any standard library, which its distributions do not
/// promise.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  /// SplitMix64.
  std::uint64_t next() {
    std::uint64_t value = state_ += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
  }

  std::uint32_t below(std::size_t end) { return static_cast<std::uint32_t>(next() % end); }
  std::uint32_t between(std::uint32_t least, std::uint32_t most) {
    return least + below(most - least + 1);
  }
  bool chance(double probability) { return below(1'000'000) < probability * 1e6; }
  Duration up_to(Duration most) { return Duration(1 + next() % most.count()); }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  void fill(std::span<std::byte> bytes) {
    for (std::size_t at = 0; at < bytes.size(); at += 8) {
      const std::uint64_t word = next();
      std::memcpy(&bytes[at], &word, std::min<std::size_t>(8, bytes.size() - at));
    }
  }

 private:
  std::uint64_t state_;
};

}  // namespace wv::test
