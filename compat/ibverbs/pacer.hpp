#pragma once

#include <cstdint>

#include "base/clock.hpp"
#include "link/backlog.hpp"

namespace wv::ibverbs {

/// UC and UD have no window, and programs that stream over them expect a lossless fabric. This
/// stands in for its pause frames: a sender waits while the socket of a peer on this host fills.
class Pacer {
 public:
  /// The peer's receive buffer is taken to be like this end's.
  Pacer(link::BacklogProbe& probe, std::uint64_t receive_buffer)
      : probe_(probe), step_(receive_buffer / 8) {}

  void count(std::size_t payload) { sent_ += payload + kOverhead; }

  bool should_wait(const link::Route& route, Time now) {
    if (sent_ < step_) return false;
    if (next_look_ != kNever && now < next_look_) return true;
    const std::uint32_t backlog = probe_.at(route).value_or(0);
    if (backlog < backlog_ || backlog_ <= step_) moved_ = now;
    backlog_ = backlog;
    // A peer that has stopped loses packets, and holds up no other.
    const bool waits = backlog > step_ && now - moved_ < kLongestPause;
    next_look_ = waits ? now + kLookPeriod : kNever;
    if (!waits) sent_ = 0;
    return waits;
  }

  Time deadline() const { return next_look_; }

 private:
  static constexpr std::uint64_t kOverhead = 1280;  ///< What the kernel charges on top of a packet.
  static constexpr Duration kLookPeriod = std::chrono::microseconds(20);
  static constexpr Duration kLongestPause = std::chrono::seconds(1);

  link::BacklogProbe& probe_;
  const std::uint64_t step_;
  std::uint64_t sent_ = 0;  ///< Since the last look that let it go on.
  std::uint32_t backlog_ = 0;
  Time moved_{};
  Time next_look_ = kNever;
};

}  // namespace wv::ibverbs
