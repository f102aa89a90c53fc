// Triggered operations: counters, and work that the NIC starts when one reaches a threshold.
// See docs/triggers.md.
#pragma once

#include <cstdint>
#include <memory>

#include "warpverbs/operation.hpp"
#include "warpverbs/region.hpp"
#include "warpverbs/timeout.hpp"

namespace wv {

class DeviceCounter;
namespace api {
struct CounterState;
struct QueueState;
}  // namespace api

struct CounterOptions {
  /// `pinned` lets streams and kernels use it, and binds the NIC as `Queue::device` does.
  MemoryKind memory = MemoryKind::host;
  ProtectionDomain domain{};  ///< Of the queues through which peers add to it.
};

/// A count that starts at zero and only rises, from `Nic::create_counter`. CPU threads, deferred
/// work, peers, streams and kernels may all add to it at once; keep the sum below 2^64.
///
/// It *fails* when work that should have added to it does. It then keeps its value for good, so
/// nothing that needs a higher one ever starts. Destroying it fails it too.
///
/// Every call is thread-safe. A default or moved-from counter has failed with `Status::closed`.
class Counter {
 public:
  Counter() = default;

  /// Work that this starts sees what the thread wrote before.
  void add(std::uint64_t count = 1) noexcept;
  std::uint64_t value() const noexcept;

  /// Blocks until it holds `threshold` or more, or has failed below that. The default timeout is
  /// `Settings::timeout`.
  Status wait(std::uint64_t threshold, Timeout timeout = {}) const noexcept;

  /// `ok`, or why it has failed.
  Status status() const noexcept;
  /// Fails it with `Status::cancelled`.
  void abort() noexcept;

  /// What peers give to `then_add`. One peer alone may use `then_set`, with rising values. The
  /// first call registers memory, and can throw `Error`.
  RemoteSignal remote();

  /// The handle for kernels; include warpverbs/device_counter.hpp to use it. It is valid while the
  /// counter lives. Throws `Error` unless the counter is pinned.
  DeviceCounter device();

 private:
  friend class DeferredQueue;
  friend class Nic;
  friend class Queue;
  friend class Sequence;
  struct Release {
    void operator()(api::CounterState* state) const noexcept;
  };
  std::unique_ptr<api::CounterState, Release> state_;
};

/// When deferred work starts, and what it tells of its end. Both counters are of the queue's NIC.
struct Trigger {
  Counter* counter = nullptr;  ///< With none, the work starts at once.
  std::uint64_t threshold = 0;
  Counter* completion = nullptr;  ///< Gains one when the work completes, and fails if it fails.
};

/// A queue's deferred work, from `Queue::deferred`. It is valid while that queue lives, and any
/// number of threads may use it at once.
///
/// Work on one counter starts in the order of its thresholds, and then of its posting. Once it has
/// started it keeps that order, as the queue's other work does among itself. If a counter fails
/// below a threshold that work waits for, the queue fails with `Status::counter_failed`.
///
/// A call that does not return `ok` has changed nothing. `deferred_full` means that
/// `QueueOptions::depth` operations, or `receive_depth` receives, are unfinished.
class DeferredQueue {
 public:
  /// A handle to no queue, on which every post reports `Status::closed`.
  DeferredQueue() = default;

  /// A registered source is read once the operation has started. Inline bytes are copied now.
  [[nodiscard]] Status post(const Operation& operation, const Trigger& trigger) const noexcept;

  /// It takes its place among the queue's receives when it starts. What it brought, or why it
  /// failed, goes to `*result`, in host memory, before its completion counter changes.
  [[nodiscard]] Status receive(Span to, const Trigger& trigger,
                               Received* result = nullptr) const noexcept;

  /// Takes back this queue's work that waits for a value which the counter has not reached, and
  /// returns how much there was. Its completion counters fail with `Status::cancelled`. The queue
  /// stays usable.
  std::uint64_t cancel(const Counter& counter) const noexcept;

 private:
  friend class Queue;
  explicit DeferredQueue(api::QueueState* state) : state_(state) {}
  Status defer(const Operation* operation, Span to, const Trigger& trigger,
               Received* result) const noexcept;

  api::QueueState* state_ = nullptr;
};

}  // namespace wv
