#pragma once

#include <algorithm>
#include <cstdint>

#include "nic/progress.hpp"
#include "nic/wait_log.hpp"
#include "warpverbs/interruption.hpp"

namespace wv::nic {

/// How CPU threads wait on one queue: spin for a while, then sleep, always to a deadline.
class HostWaiter {
 public:
  struct Goal {
    WaitKind kind = WaitKind::completion;
    std::uint64_t wanted = 0;
    std::uint64_t address = 0;
    bool look_holds_lane = false;  ///< Then it must not be made on the way to sleep.
  };

  HostWaiter(Progress& progress, QueueEnd& connection)
      : progress_(progress), connection_(connection) {}

  /// Waits until `look()`, a count that is cheap to read, reaches what the goal wants.
  template <class Look>
  Status wait(const Goal& goal, Timeout timeout, Look look);

  /// The same for a signal, wherever it lives.
  Status wait(Signal signal, std::uint64_t value, Timeout timeout);

  Status failure() const {
    return detail::failure_in(detail::acquire(&connection_.host_status().completed));
  }

  const WaitLog& log() const { return log_; }

 private:
  Status wait_on_gpu(Span word, std::uint64_t value, Timeout timeout);

  Progress& progress_;
  QueueEnd& connection_;
  WaitLog log_;
};

template <class Look>
Status HostWaiter::wait(const Goal& goal, Timeout timeout, Look look) {
  using namespace std::chrono_literals;
  if (look() >= goal.wanted) return Status::ok;
  const Duration limit(
      timeout.nanoseconds_or(static_cast<std::uint64_t>(connection_.timeout().count())));
  const Time start = now();
  WaitLog::Entry entry(log_, goal.kind, goal.wanted, goal.address);
  Time last_news = start;
  Time next_report = start + 1ms;
  for (Time time = start;; time = now()) {
    if (progress_.assist(time)) last_news = time;
    Status status = failure();
    const std::uint64_t seen = look();
    if (seen >= goal.wanted) return Status::ok;

    if (status == Status::ok) status = time - start >= limit ? Status::timeout : Status::pending;
    if (status != Status::pending || time >= next_report) {
      next_report = time + 1ms;
      if (limit != Duration()) entry.note(status, seen, start, time);
      if (connection_.note_waiting(time)) progress_.ring(connection_);
      if (status != Status::pending) return status;
      if (Interruption::is_requested()) return Status::interrupted;
    }
    if (time - last_news < progress_.settings().spin) continue;
    // Not everything that ends a wait is the NIC's news: a kernel can set a signal, for one.
    const Duration nap =
        std::min(std::clamp<Duration>((time - start) / 8, 50us, 20ms), start + limit - time);
    progress_.stand_down();
    progress_.news().sleep(nap, [&] { return !goal.look_holds_lane && look() != seen; });
  }
}

}  // namespace wv::nic
