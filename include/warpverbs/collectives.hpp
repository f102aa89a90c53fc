// A barrier and a small all-reduce over the data path. It needs no CUDA header and no nvcc.
// See docs/collectives.md.
#pragma once

#include <cstdint>
#include <memory>

#include "warpverbs/limits.hpp"
#include "warpverbs/queue.hpp"
#include "warpverbs/reduction.hpp"
#include "warpverbs/span.hpp"
#include "warpverbs/status.hpp"
#include "warpverbs/timeout.hpp"

namespace wv {

class DeviceCollectives;
class World;
namespace world {
class Circle;
}

struct CollectiveOptions {
  /// `gpu` for calls from streams and kernels, `host` for calls from a CPU thread, which need no
  /// GPU. Ranks may differ.
  MemoryKind memory = MemoryKind::gpu;
  Timeout timeout{};       ///< How long to wait for one peer. Overrides `Settings::timeout`.
  Timeout peer_timeout{};  ///< Overrides `Settings::peer_timeout`.
};

/// All ranks make the same calls in the same order, one at a time. Work on several streams at once
/// needs an object for each. Every rank gets the same bits, and the same again for the same input.
///
/// A call that fails leaves `to` as it was and tells the other ranks. The failure sticks: every
/// later call ends at once, and `status` names the cause.
class Collectives {
 public:
  /// A collective call of the world, which the object may outlive. A failure on one rank is thrown
  /// on all. It can wait for running kernels, as `Queue::device` does.
  ///
  /// Destroying it is not collective, but its streams, graphs and kernels must be done with it.
  explicit Collectives(World& world, const CollectiveOptions& options = {});

  /// In stream order: these hold the stream and never the host. They may be captured in a graph,
  /// and replayed any number of times. Bad arguments throw `Error`, and enqueue nothing.
  ///
  /// A barrier ends when every rank has reached it. It does not wait for operations on queues.
  void barrier(CudaStream stream, Timeout timeout = {}) { enqueue(stream, {}, timeout); }

  /// `count` elements, of `kMaxReduceSize` bytes at most, in GPU or pinned memory that need not be
  /// registered. `to` may be `from`.
  template <class T>
  void all_reduce(CudaStream stream, T* to, const T* from, std::uint64_t count, Reduction reduction,
                  Timeout timeout = {}) {
    enqueue(stream, detail::reduce_call(to, from, count, reduction), timeout);
  }

  /// The same from a CPU thread and on host memory, for `MemoryKind::host`. They block.
  Status barrier(Timeout timeout = {}) noexcept { return run({}, timeout); }
  template <class T>
  Status all_reduce(T* to, const T* from, std::uint64_t count, Reduction reduction,
                    Timeout timeout = {}) noexcept {
    return run(detail::reduce_call(to, from, count, reduction), timeout);
  }

  /// The handle for kernels; include warpverbs/device_collectives.hpp to use it.
  DeviceCollectives device();

  /// `ok`, or why a call has failed. It makes no CUDA call; ask after synchronising the stream.
  Status status() const noexcept;

 private:
  void enqueue(CudaStream stream, const detail::CollectiveCall& call, Timeout timeout);
  Status run(const detail::CollectiveCall& call, Timeout timeout) noexcept;
  world::Circle& on_gpu() const;

  struct Release {
    void operator()(world::Circle* circle) const noexcept;
  };
  std::unique_ptr<world::Circle, Release> circle_;
};

}  // namespace wv
