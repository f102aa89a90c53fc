#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "warpverbs/detail/ordering.hpp"
#include "warpverbs/status.hpp"

namespace wv::nic {

/// A counter as lanes see it. Any thread may make any call; none wakes anyone.
class Tally {
 public:
  /// CPUs, a NIC and a GPU are not atomic towards each other, so each adds to a word of its own.
  struct Words {
    alignas(128) detail::Word by_cpu = 0;
    alignas(128) detail::Word by_peers = 0;
    alignas(128) detail::Word by_gpu = 0;
    alignas(128) detail::Word shown = 0;  ///< The sum for GPU waits, which lanes keep up to date.
  };

  explicit Tally(Words& words) : words_(words) {}

  Words& words() const { return words_; }
  void add(std::uint64_t count) { detail::add_to(&words_.by_cpu, count); }

  struct Reading {
    std::uint64_t value = 0;
    Status status = Status::ok;
  };

  Reading read() const {
    const std::uint64_t value = sum();
    if (!failed_.load()) return {value};
    const std::lock_guard lock(failing_);
    return last_;
  }

  /// The first cause is kept. The last value is no less than any that was read before.
  void fail(Status cause) {
    const std::lock_guard lock(failing_);
    if (!failed_.exchange(true)) last_ = {sum(), cause};
  }

  /// Whether it can rise with no thread of this process knowing, so that lanes must keep looking.
  bool needs_polling() const { return needs_polling_.load(std::memory_order_relaxed); }
  void ask_for_polling() { needs_polling_.store(true); }

 private:
  std::uint64_t sum() const {
    return detail::acquire(&words_.by_cpu) + detail::acquire(&words_.by_peers) +
           detail::acquire(&words_.by_gpu);
  }

  Words& words_;
  std::atomic<bool> needs_polling_{false};
  std::atomic<bool> failed_{false};
  mutable std::mutex failing_;
  Reading last_;
};

}  // namespace wv::nic
