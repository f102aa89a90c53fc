#pragma once

#include <chrono>

namespace wv {

/// Layers without a clock are handed these; simulations count them up from zero.
using Duration = std::chrono::nanoseconds;
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;
inline constexpr Time kNever = Time::max();

}  // namespace wv
