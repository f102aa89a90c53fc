// The one interface behind which every path stands. The public classes are thin covers over it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/clock.hpp"
#include "memory/region_table.hpp"
#include "warpverbs/detail/layout.hpp"
#include "warpverbs/nic.hpp"

namespace wv::nic {

struct Deferral;
class Tally;

inline Duration timeout_of(const QueueOptions& options, const Settings& settings) {
  return Duration(
      options.timeout.nanoseconds_or(static_cast<std::uint64_t>(settings.timeout.count())));
}

inline Duration peer_timeout_of(const QueueOptions& options, const Settings& settings) {
  return Duration(options.peer_timeout.nanoseconds_or(
      static_cast<std::uint64_t>(settings.peer_timeout.count())));
}

/// Whoever gets jobs run when no kernel is waiting. Progress threads call it, so it never blocks
/// and makes no CUDA call itself.
class Mover {
 public:
  virtual void request() noexcept = 0;
  /// The GPU has failed, and will run no more jobs.
  virtual bool broken() const noexcept = 0;

 protected:
  ~Mover() = default;
};

/// The pinned memory through which one lane reaches a GPU.
struct GpuLane {
  detail::LaneHost* host = nullptr;
  detail::Word* jobs_posted = nullptr;
  Mover* mover = nullptr;
};

/// Where a queue reports to kernels.
struct KernelPort {
  detail::QueueHost* host = nullptr;
  detail::QueueState* state = nullptr;  ///< A GPU address, which only jobs may touch.
};

/// What peers call a region.
struct Exposure {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  bool gpu_direct = false;
};

/// See `wv::Queue` for what each call promises.
class PathQueue {
 public:
  virtual ~PathQueue() = default;

  virtual Address address() const = 0;
  virtual void connect(const Address& peer) = 0;
  virtual void close() noexcept = 0;
  /// Once, after the path has its GPU. The port must outlive the queue.
  virtual void attach(const KernelPort& port) = 0;

  virtual Ticket post(const Operation& operation) noexcept = 0;
  virtual Ticket post(const Operation& operation, std::span<const Span> local) noexcept = 0;
  virtual ReceiveTicket receive(std::span<const Span> to) noexcept = 0;

  virtual Status wait(Ticket ticket, Timeout timeout) noexcept = 0;
  virtual Received wait(ReceiveTicket ticket, Timeout timeout) noexcept = 0;
  virtual Status wait(Signal signal, std::uint64_t value, Timeout timeout) noexcept = 0;
  virtual Status wait_all(Timeout timeout) noexcept = 0;

  /// The first call allocates. The next three need it to have been made.
  virtual void allow_deferral() = 0;
  virtual Status defer(const Deferral& deferral) noexcept = 0;
  virtual std::uint64_t cancel(const Tally& tally) noexcept = 0;
  virtual void watch(Tally& tally) = 0;

  virtual Status status() const noexcept = 0;
  virtual QueueInfo info() const = 0;
  virtual QueueCounters counters() const = 0;
  virtual std::vector<WaitReport> wait_reports() const = 0;
};

/// See `wv::Nic`. Every call is thread-safe, and the path outlives its queues.
class Path {
 public:
  virtual ~Path() = default;

  virtual std::uint32_t add_region(const memory::Registration& region) = 0;
  virtual Exposure exposure(std::uint32_t key, const memory::Registration& region) {
    return {region.address, key};
  }
  /// Returns once nothing touches the region any more.
  virtual void remove_region(std::uint32_t key, const memory::Registration& region) noexcept = 0;

  virtual std::unique_ptr<PathQueue> create_queue(const QueueOptions& options) = 0;

  /// Once, with an entry for each lane, which must outlive the path.
  virtual void attach(std::span<const GpuLane> lanes) = 0;

  /// A counter has changed: wakes whoever waits for it.
  virtual void announce() noexcept = 0;
  virtual Status wait(const Tally& tally, std::uint64_t threshold, Timeout timeout) noexcept = 0;
  /// Fails the counter, and returns once no lane knows of it.
  virtual void retire(Tally& tally) noexcept = 0;

  virtual NicInfo info() const = 0;
  virtual NicCounters counters() const = 0;
  virtual std::vector<WaitReport> wait_reports() const = 0;
};

}  // namespace wv::nic
