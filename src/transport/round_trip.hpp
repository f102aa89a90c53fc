#pragma once

#include <algorithm>
#include <chrono>

#include "base/clock.hpp"

namespace wv::transport {

/// A round trip's estimate, smoothed as in RFC 6298. All is zero until the first sample.
class RoundTrip {
 public:
  void add(Duration sample) {
    if (smoothed_ == Duration()) {
      least_ = smoothed_ = sample;
      deviation_ = sample / 2;
      return;
    }
    least_ = std::min(least_, sample);
    deviation_ += (std::chrono::abs(sample - smoothed_) - deviation_) / 4;
    smoothed_ += (sample - smoothed_) / 8;
  }

  Duration least() const { return least_; }
  Duration smoothed() const { return smoothed_; }
  /// Few answers take longer.
  Duration bound() const { return smoothed_ + std::max(4 * deviation_, smoothed_); }

 private:
  Duration least_{};
  Duration smoothed_{};
  Duration deviation_{};
};

}  // namespace wv::transport
