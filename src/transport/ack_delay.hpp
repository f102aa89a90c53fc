#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "base/clock.hpp"
#include "wire/psn.hpp"

namespace wv::transport {

/// Decides whether an acknowledgement waits. In a ping-pong it waits for a request to ride behind,
/// which saves a system call at both ends. Where the replies are unhurried, it waits for the peer's
/// next requests instead, and one serves them all. A wait that runs out was a loss, so each such
/// loss doubles the number of acknowledgements that then go at once.
class AckDelay {
 public:
  /// Call whenever routine responses are due. `lone` is the number in the acknowledgement, if that
  /// is all there is.
  bool should_wait(Time now, bool with_request, std::optional<wire::Psn> lone) {
    if (unhurried_ ? !lone : with_request) return false;
    if (until_ == kNever) {
      if (!conversation_) return false;
      if (skips_ != 0) {
        --skips_;
        return false;
      }
      until_ = now + (unhurried_ ? kLongestGap : kLongest);
      merged_ = 1;
      latest_ = lone;
    } else if (unhurried_ && std::exchange(latest_, lone) != lone) {
      until_ = now + kLongestGap;
      if (++merged_ == kMostMerged) {
        penalty_ = 0;
        return false;
      }
    }
    if (now < until_) return true;
    penalty_ = skips_ = std::min(penalty_ * 2 + 1, kMostSkips);
    until_ = kNever;
    return false;
  }

  void on_request_posted(bool unhurried) { unhurried_ = unhurried; }

  void on_request_sent() {
    if (until_ != kNever && !unhurried_) penalty_ = 0;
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
  static constexpr Duration kLongestGap = std::chrono::microseconds(40);
  static constexpr std::uint32_t kMostMerged = 16;
  static constexpr std::uint32_t kMostSkips = 255;

  Time until_ = kNever;
  std::optional<wire::Psn> latest_;
  std::uint32_t merged_ = 0;
  std::uint32_t skips_ = 0;
  std::uint32_t penalty_ = 0;
  bool conversation_ = false;  ///< This end has sent a request since it last acknowledged alone.
  bool unhurried_ = false;     ///< As the latest request was.
};

}  // namespace wv::transport
