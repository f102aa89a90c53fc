#pragma once

#include <cstdint>

namespace wv::wire {

/// A packet sequence number: 24 bits that wrap. There is no `<`; compare a difference with zero.
class Psn {
 public:
  static constexpr std::uint32_t kMask = 0xffffff;

  constexpr Psn() = default;
  constexpr explicit Psn(std::uint64_t value) : value_(static_cast<std::uint32_t>(value) & kMask) {}

  constexpr std::uint32_t value() const { return value_; }
  constexpr Psn operator+(std::uint64_t count) const { return Psn(value_ + count); }
  constexpr Psn previous() const { return *this + kMask; }

  /// How far this is ahead of `other`, from -2^23 to 2^23 - 1.
  constexpr std::int32_t operator-(Psn other) const {
    return static_cast<std::int32_t>((value_ - other.value_) << 8) >> 8;
  }

  constexpr bool operator==(const Psn&) const = default;

 private:
  std::uint32_t value_ = 0;
};

}  // namespace wv::wire
