#pragma once

#include <algorithm>
#include <cstdint>

#include "base/clock.hpp"

namespace wv::transport {

/// Decides whether an acknowledgement waits for a request to ride behind. In a ping-pong that
/// saves a system call at both ends. When no request comes the wait was a loss, so each such loss
/// doubles the number of acknowledgements that then go at once.
class AckDelay {
 public:
  /// Call whenever an acknowledgement is due and no request has just been sent.
  bool should_wait(Time now) {
    if (until_ == kNever) {
      if (!conversation_ || unhurried_) return false;
      if (skips_ != 0) {
        --skips_;
        return false;
      }
      until_ = now + kLongest;
    }
    if (now < until_) return true;
    penalty_ = skips_ = std::min(penalty_ * 2 + 1, kMostSkips);
    until_ = kNever;
    return false;
  }

  void on_request_posted(bool unhurried) { unhurried_ = unhurried; }

  void on_request_sent() {
    if (until_ != kNever) penalty_ = 0;
    conversation_ = true;
  }

  /// Nothing is held any more. `alone` says that responses went out with no request.
  void on_released(bool alone) {
    if (alone) conversation_ = false;
    until_ = kNever;
  }

  Time deadline() const { return until_; }

 private:
  static constexpr Duration kLongest = std::chrono::microseconds(20);
  static constexpr std::uint32_t kMostSkips = 255;

  Time until_ = kNever;
  std::uint32_t skips_ = 0;
  std::uint32_t penalty_ = 0;
  bool conversation_ = false;  ///< This end has sent a request since it last acknowledged alone.
  bool unhurried_ = false;     ///< As the latest request was.
};

}  // namespace wv::transport
