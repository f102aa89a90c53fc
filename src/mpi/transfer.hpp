// One send or receive, as the application's threads and the engine's share it.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "gpu/message_kernels.hpp"

namespace wv::mpi {

class Schedule;
struct Batch;

inline Time now() { return std::chrono::steady_clock::now(); }

/// Between two ranks, a send and its receive have the same key, and nothing else has. Both ends
/// count `number` as they enqueue, so no message can overtake another.
struct Key {
  std::uint64_t context = 0;
  std::uint64_t number = 0;
  std::int32_t tag = 0;

  bool operator==(const Key&) const = default;
};

struct KeyHash {
  std::size_t operator()(const Key& key) const {
    return key.context + key.number * 0x9e3779b97f4a7c15 + static_cast<std::size_t>(key.tag);
  }
};

struct Failure {
  std::string text;
  bool truncated = false;  ///< The only kind that leaves its queue working.
};
using FailurePointer = std::shared_ptr<const Failure>;

inline FailurePointer failure_of(std::string text, bool truncated = false) {
  return std::make_shared<Failure>(Failure{std::move(text), truncated});
}

/// A stream's waits are fed through the first chute. The second serves a host that waits for a
/// request before the stream does.
enum ChuteIndex : std::uint8_t { kStreamChute, kSideChute, kChutes };

struct Transfer {
  enum class Role : std::uint8_t {
    send,
    receive,
    /// Receives the list of an origin's puts into `memory`, a window. Each is a `gpu::Strided`
    /// relative to it, and follows as a message whose tag counts from 1.
    exposure,
  };
  static constexpr int kNobody = -1;

  // Set before the engine gets it.
  gpu::Strided memory;
  Key key;
  int peer = kNobody;  ///< In the world.
  Role role = Role::send;
  bool on_gpu = false;
  std::uint64_t window_size = 0;
  std::vector<std::byte> list;  ///< Of puts, at either end.

  // The engine's.
  Schedule* schedule = nullptr;
  Batch* batch = nullptr;
  std::uint32_t sent = 0;
  std::uint32_t parcels_held = 0;  ///< Pieces that no kernel has been handed yet.
  bool announced = false;

  // The engine writes these before `ended`.
  std::uint32_t message_size = 0;
  FailurePointer failure;
  std::array<std::uint64_t, kChutes> last_parcels{};

  std::atomic<Time> stranded_since{kNever};  ///< All of it is here, and no kernel takes it.
  std::atomic<bool> ended{false};

  /// Whether a request stands for it, and whether that has told of a failure.
  std::atomic<bool> has_request{false};
  std::atomic<bool> reported{false};
};

/// What one start triggers.
struct Batch {
  std::uint64_t number = 0;
  std::uint32_t blocks = 0;  ///< Of the kernel that triggers it. With none it begins at once.
  std::size_t unfinished = 0;
  std::vector<std::shared_ptr<Transfer>> transfers;
};

}  // namespace wv::mpi
