#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "warpverbs/address.hpp"
#include "warpverbs/counters.hpp"
#include "warpverbs/operation.hpp"
#include "warpverbs/queue_info.hpp"
#include "warpverbs/timeout.hpp"

struct CUstream_st;  // NOLINT(*-identifier-naming)

namespace wv {

/// A `cudaStream_t` or a `CUstream`.
using CudaStream = CUstream_st*;

class Counter;
class DeferredQueue;
class DeviceQueue;
class StreamQueue;
namespace api {
struct QueueState;
}

/// One end of a reliable connection, from `Nic::create_queue` or `World::connect`.
///
/// Any number of CPU threads may post and wait at once. Posts and waits never throw. The
/// operations are described in operation.hpp and their order in docs/api.md. On a default or
/// moved-from queue they report `Status::closed`, and set-up calls throw.
class Queue {
 public:
  Queue() = default;

  /// What the peer passes to its own `connect`.
  Address address() const;

  /// Connects to the peer's queue, after probing the path both ways for the largest MTU that
  /// arrives. The peer must connect too, before or within its `peer_timeout` of the first
  /// operation or wait. Throws `Error` with the cause if the path does not work. The verbs path
  /// does not probe: it takes the smaller MTU, and a bad path shows as `Status::peer_dead`.
  void connect(const Address& peer);

  /// Lets posted operations finish as the destructor does, and then fails the queue with
  /// `Status::closed`, which ends every wait on it. Its handles, streams and graphs stay valid.
  /// On the local path, kernels' direct operations can still land for about 10 ms.
  void close() noexcept;

  /// The handle for kernels; include warpverbs/device.hpp to use it. The first call binds the NIC
  /// to the calling thread's current GPU, unless registered GPU memory has bound it already.
  /// That call can wait for running kernels, so make it before launching one that waits.
  /// On the local path it also maps the peer's GPU memory. The handle has its own tickets and is
  /// valid while this queue lives.
  DeviceQueue device();

  /// This queue's operations in the order of a CUDA stream; include warpverbs/stream.hpp to use
  /// it. It calls `device`.
  StreamQueue on(CudaStream stream);

  /// The handle for work that waits for a counter; include warpverbs/counter.hpp to use it. The
  /// first call allocates the room for that work.
  DeferredQueue deferred();

  /// A signal that follows a pinned counter of this NIC, for the waits of streams and kernels on
  /// this queue. It is valid while the counter lives. From now on, if the counter fails, so does
  /// the queue, which ends those waits.
  Signal watch(Counter& counter);

  Ticket post(const Operation& operation) noexcept;

  /// Posts with a scatter list of up to `kMaxSegments` spans in place of `operation.local`.
  Ticket post(const Operation& operation, std::span<const Span> local) noexcept;

  Ticket write(RemoteSpan to, Span from, const Extras& extras = {}) noexcept {
    return post(op::write(to, from, extras));
  }
  Ticket write(RemoteSpan to, std::span<const Span> from, const Extras& extras = {}) noexcept {
    return post(op::write(to, {}, extras), from);
  }
  /// Up to `kMaxInlineSize` bytes of host memory.
  Ticket write_inline(RemoteSpan to, const void* from, std::uint64_t size,
                      const Extras& extras = {}) noexcept {
    return post(op::write_inline(to, from, size, extras));
  }
  Ticket read(Span to, RemoteSpan from, const Extras& extras = {}) noexcept {
    return post(op::read(to, from, extras));
  }
  Ticket read(std::span<const Span> to, RemoteSpan from, const Extras& extras = {}) noexcept {
    return post(op::read({}, from, extras), to);
  }
  Ticket send(Span from, const Extras& extras = {}) noexcept {
    return post(op::send(from, extras));
  }
  Ticket send(std::span<const Span> from, const Extras& extras = {}) noexcept {
    return post(op::send({}, extras), from);
  }
  Ticket send_inline(const void* from, std::uint64_t size, const Extras& extras = {}) noexcept {
    return post(op::send_inline(from, size, extras));
  }
  Ticket fetch_add(Span old_value, RemoteSpan word, std::uint64_t add,
                   const Extras& extras = {}) noexcept {
    return post(op::fetch_add(old_value, word, add, extras));
  }
  Ticket compare_swap(Span old_value, RemoteSpan word, std::uint64_t expected,
                      std::uint64_t desired, const Extras& extras = {}) noexcept {
    return post(op::compare_swap(old_value, word, expected, desired, extras));
  }
  Ticket signal(const Extras& extras) noexcept { return post(op::signal(extras)); }

  /// Offers a buffer to the peer's next send. It may be posted before `connect`.
  ReceiveTicket receive(std::span<const Span> to) noexcept;
  ReceiveTicket receive(Span to) noexcept { return receive(std::span<const Span>(&to, 1)); }

  /// Never block: `Status::pending` means not yet.
  Status poll(Ticket ticket) noexcept;
  Received poll(ReceiveTicket ticket) noexcept;

  /// Blocks until the operation is complete: its data is then visible at its target.
  Status wait(Ticket ticket, Timeout timeout = {}) noexcept;
  Received wait(ReceiveTicket ticket, Timeout timeout = {}) noexcept;

  /// Blocks until the signal holds `value` or more, whichever queue advances it. If this queue's
  /// peer has died the wait ends with `peer_dead`; `timeout` means that it is not known to be dead.
  Status wait(Signal signal, std::uint64_t value, Timeout timeout = {}) noexcept;

  /// Blocks until everything that CPU threads have posted so far, receives apart, is complete.
  Status wait_all(Timeout timeout = {}) noexcept;

  /// `ok`, `not_connected`, or why the queue has failed. A failed queue stays failed.
  Status status() const noexcept;

  /// Empty if this queue's kernels and streams reach that memory of the peer's by themselves, on
  /// the local path. Otherwise why they go through the NIC. See docs/local.md.
  std::string why_not_mapped(const RemoteSpan& span) const;

  QueueInfo info() const;
  QueueCounters counters() const;

  /// The longest wait going on and the last one that failed, of CPU threads and of kernels.
  std::vector<WaitReport> wait_reports() const;

 private:
  friend class Nic;
  friend class QueueGroup;
  friend class StreamQueue;
  /// Closes the queue, after letting posted operations finish for as long as they keep moving.
  struct Release {
    void operator()(api::QueueState* state) const noexcept;
  };
  std::unique_ptr<api::QueueState, Release> state_;
};

}  // namespace wv
