// The step that is timed: a kernel adds one to every word that this rank last received, and the
// two ranks exchange the results. A stale or early word therefore shows in the final count.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "common/cuda.hpp"

inline constexpr std::size_t kSmall = 64;
inline constexpr std::size_t kLarge = 65536;

/// The GPU memory and stream of one rank. Two inboxes take turns, since the peer may be one step
/// ahead. A signal follows the data in each.
class Relay {
 public:
  static constexpr std::size_t kBox = kLarge + 256;
  static constexpr std::size_t kBytes = 3 * kBox;
  static constexpr std::size_t kOutbox = 2 * kBox;
  static constexpr std::size_t inbox(int turn) { return turn * kBox; }

  explicit Relay(int rank) : rank_(rank) {}

  int rank() const { return rank_; }
  int peer() const { return 1 - rank_; }
  cudaStream_t stream() const { return stream_.get(); }
  std::byte* at(std::size_t offset) const {
    return static_cast<std::byte*>(memory_.get()) + offset;
  }

  /// Gives inbox 0 its first words, and clears everything else.
  void reset(std::size_t size) const;
  /// Launches the kernel, from this turn's inbox to the outbox.
  /// An `early` one is a programmatic dependent launch, and needs `can_launch_early`.
  void add_one(int turn, std::size_t size, bool early) const;
  static bool can_launch_early();
  /// What is wrong with inbox 0 after an even number of steps, or nothing.
  std::string fault(std::size_t size, std::uint64_t steps) const;

 private:
  int rank_;
  Owned<void*> memory_ = gpu_memory(kBytes);
  Owned<cudaStream_t> stream_ = make_stream();
};
