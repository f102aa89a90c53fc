#pragma once

#include <atomic>
#include <thread>

#include "base/clock.hpp"

namespace wv::nic {

/// Lets one lane work at a time. With a mutex, one that polls would have it back before any other
/// woke.
class Turns {
 public:
  /// Is true while it has the turn, or if there are no `turns` to take.
  class Turn {
   public:
    Turn(Turns* turns, Time deadline)
        : turns_(turns), taken_(turns != nullptr && turns->take(deadline)) {}
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      if (taken_) turns_->taken_.store(false, std::memory_order_release);
    }
    explicit operator bool() const { return turns_ == nullptr || taken_; }

   private:
    Turns* turns_;
    bool taken_;
  };

 private:
  bool take(Time deadline) {
    bool is_next = false;
    bool taken = false;
    for (;;) {
      is_next = is_next || !has_next_.exchange(true);
      taken = is_next && !taken_.exchange(true, std::memory_order_acquire);
      if (taken || std::chrono::steady_clock::now() >= deadline) break;
      std::this_thread::yield();
    }
    if (is_next) has_next_.store(false);
    return taken;
  }

  std::atomic<bool> taken_{false};
  std::atomic<bool> has_next_{false};  ///< Only the one that set this may take the turn.
};

}  // namespace wv::nic
