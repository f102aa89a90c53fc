#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <thread>

#include "link/batch.hpp"
#include "link/transmitter.hpp"

namespace wv::link {

/// Counts the threads of this process that are polling for its NICs.
inline std::atomic<std::uint32_t> busy_threads{0};

/// A thread that transmits a link's batches while the lane builds the next ones, since the kernel's
/// share is most of what a stream costs. It sleeps unless there is a stream and a core to spare.
/// Batches are numbered from 0, and go round `batches`.
class Courier {
 public:
  /// It works only while there are no more `busy_threads` than `most_busy` for each rank here.
  Courier(Transmitter& transmitter, std::span<Batch> batches, std::uint32_t most_busy);
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;
  ~Courier();

  /// Asks it to get ready, if a core is free.
  void call();
  bool is_ready() const { return state_.load(std::memory_order_relaxed) == State::ready; }

  /// Gives it the batches before `end`, and the transmitter until they are `sent`. It need not be
  /// ready.
  void hand_over(std::uint64_t end);
  std::uint64_t sent() const { return sent_.load(std::memory_order_acquire); }
  void await(std::uint64_t end) const;

 private:
  enum class State : std::uint32_t { asleep, called, ready, dismissed };

  std::uint32_t limit() const;
  void wake();
  void run();
  void work();
  bool change(State from, State to) { return state_.compare_exchange_strong(from, to); }

  Transmitter& transmitter_;
  const std::span<Batch> batches_;
  const std::uint32_t most_busy_;
  const std::uint32_t most_ranks_;  ///< So many such shares fit in the cores.
  alignas(64) std::atomic<State> state_{State::asleep};
  alignas(64) std::atomic<std::uint64_t> handed_{0};
  alignas(64) std::atomic<std::uint64_t> sent_{0};
  std::thread thread_;
};

}  // namespace wv::link
