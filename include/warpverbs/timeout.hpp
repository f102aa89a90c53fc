#pragma once

#include <chrono>
#include <cstdint>

#include "warpverbs/detail/annotations.hpp"

namespace wv {

/// How long one wait may last. There is no "for ever": longer times are cut to `kMaxNanoseconds`.
class Timeout {
 public:
  static constexpr std::uint64_t kMaxNanoseconds = 30ULL * 24 * 3600 * 1'000'000'000;  // 30 days

  /// The queue's own timeout.
  constexpr Timeout() = default;

  /// From any duration, on the host. A negative one is zero: look once and return.
  template <class Rep, class Period>
  constexpr Timeout(std::chrono::duration<Rep, Period> time)  // NOLINT(*-explicit-*)
      : nanoseconds_(clamp(std::chrono::duration<double, std::nano>(time).count())) {}

  WV_HOST_DEVICE static constexpr Timeout seconds(double count) { return from(count * 1e9); }
  WV_HOST_DEVICE static constexpr Timeout milliseconds(double count) { return from(count * 1e6); }
  WV_HOST_DEVICE static constexpr Timeout microseconds(double count) { return from(count * 1e3); }

  WV_HOST_DEVICE constexpr std::uint64_t nanoseconds_or(std::uint64_t fallback) const {
    return nanoseconds_ == kUnset ? fallback : nanoseconds_;
  }

 private:
  static constexpr std::uint64_t kUnset = ~std::uint64_t{0};

  WV_HOST_DEVICE static constexpr std::uint64_t clamp(double count) {
    if (count >= static_cast<double>(kMaxNanoseconds)) return kMaxNanoseconds;
    return count > 0 ? static_cast<std::uint64_t>(count) : 0;
  }
  WV_HOST_DEVICE static constexpr Timeout from(double count) {
    Timeout timeout;
    timeout.nanoseconds_ = clamp(count);
    return timeout;
  }

  std::uint64_t nanoseconds_ = kUnset;
};

}  // namespace wv
