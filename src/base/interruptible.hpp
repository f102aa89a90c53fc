// Sleeps and waits that honour the thread's `Interruption`.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/clock.hpp"
#include "warpverbs/error.hpp"
#include "warpverbs/interruption.hpp"

namespace wv::base {

inline void throw_if_interrupted() {
  if (Interruption::is_requested()) throw Error("the call was interrupted");
}

/// When a thread that would sleep until `deadline` should wake.
inline Time next_wake(Time deadline) {
  if (!Interruption::is_possible()) return deadline;
  return std::min<Time>(deadline, std::chrono::steady_clock::now() + std::chrono::milliseconds(20));
}

/// Throws `Error` if it is interrupted.
inline void sleep_for(Duration time) {
  const Time deadline = std::chrono::steady_clock::now() + time;
  for (Time wake{}; wake != deadline; throw_if_interrupted()) {
    wake = next_wake(deadline);
    std::this_thread::sleep_until(wake);
  }
}

enum class Waited { done, late, interrupted };

template <class Done>
Waited wait_until(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
                  Time deadline, const Done& done) {
  for (;;) {
    const Time wake = next_wake(deadline);
    if (changed.wait_until(lock, wake, done)) return Waited::done;
    if (wake == deadline) return Waited::late;
    lock.unlock();
    const bool interrupted = Interruption::is_requested();
    lock.lock();
    if (interrupted && !done()) return Waited::interrupted;
  }
}

}  // namespace wv::base
