// The device API: RDMA from inside a kernel. Header only; it needs C++17 or later under nvcc.
//
// Every call takes a *scope* first: `wv::Thread{}`, or a cooperative group (`this_thread()`, a
// `tiled_partition` of up to 32 threads, or `this_thread_block()`). All threads of the scope make
// the call together with the same arguments, share its copying, and get the same result. Any
// number of scopes, blocks and kernels may use one queue at once.
//
// Every call that waits also moves inbound data into GPU memory for all the queues of this GPU.
// So wait with these calls rather than spinning on memory, and never read received data through
// `__ldg` or a `const __restrict__` pointer.
//
// On the local path a scope copies to and from the peer's mapped memory itself, so a post lasts as
// long as its copy, and wider or more scopes are faster. See docs/local.md.
//
// Give kernels `__launch_bounds__(threads)`. Left to itself the compiler spends over 128 registers
// on a wait, and a block of more than 256 threads then fails to launch.
#pragma once

#include <cstdint>

#include "warpverbs/detail/batch.hpp"
#include "warpverbs/detail/post.hpp"
#include "warpverbs/detail/queue_waits.hpp"
#include "warpverbs/detail/scope.hpp"
#include "warpverbs/operation.hpp"
#include "warpverbs/timeout.hpp"

namespace wv {

namespace api {
class Recording;
}

/// A run of slots from `DeviceQueue::reserve`. Fill them in any order, from any threads of the
/// scope that reserved them, then commit once. Do not wait or post in between, and do not return
/// without committing: other queues' operations line up behind the run.
class Batch {
 public:
  /// Not `ok` if no slots were reserved; `set` then does nothing and `commit` returns this status.
  WV_HOST_DEVICE Status status() const { return run_.status; }

  /// Fills slot `index`, once. A slot that is left unfilled does nothing. An index past the run
  /// fails the queue with `out_of_range`.
  template <class Scope>
  WV_HOST_DEVICE void set(const Scope& scope, std::uint32_t index,
                          const Operation& operation) const {
    detail::fill(detail::group_of(scope), handle_, run_, index, operation);
  }

  /// Hands the run to the NIC, in slot order, behind one fence. Returns the last slot's ticket.
  template <class Scope>
  WV_HOST_DEVICE Ticket commit(const Scope& scope) const {
    return detail::commit(detail::group_of(scope), handle_, run_);
  }

 private:
  friend class DeviceQueue;
  WV_HOST_DEVICE Batch(const detail::QueueHandle& handle, const detail::Run& run)
      : handle_(handle), run_(run) {}

  detail::QueueHandle handle_;
  detail::Run run_;
};

/// A queue as kernels see it, from `Queue::device`. Pass it by value. The operations are described
/// in operation.hpp; each call means what it means on `Queue`.
class DeviceQueue {
 public:
  /// A handle to no queue, on which every call reports `Status::closed`.
  DeviceQueue() = default;
  WV_HOST_DEVICE explicit DeviceQueue(const detail::QueueHandle& handle) : handle_(handle) {}

  /// Posts into a slot that the library picks, waiting for room if the queue is full.
  template <class Scope>
  WV_HOST_DEVICE Ticket post(const Scope& scope, const Operation& operation) const {
    return detail::post(detail::group_of(scope), handle_, operation);
  }

  /// Reserves `count` slots: at most `kMaxBatchSize`, and at most the queue's depth.
  template <class Scope>
  WV_HOST_DEVICE Batch reserve(const Scope& scope, std::uint32_t count) const {
    return {handle_, detail::reserve_batch(detail::group_of(scope), handle_, count)};
  }

  template <class Scope>
  WV_HOST_DEVICE Ticket write(const Scope& scope, RemoteSpan to, Span from,
                              const Extras& extras = {}) const {
    return post(scope, op::write(to, from, extras));
  }

  /// Up to `kMaxDeviceInlineSize` bytes, which every thread of the scope can read at `from`.
  template <class Scope>
  WV_HOST_DEVICE Ticket write_inline(const Scope& scope, RemoteSpan to, const void* from,
                                     std::uint64_t size, const Extras& extras = {}) const {
    return post(scope, op::write_inline(to, from, size, extras));
  }

  template <class Scope>
  WV_HOST_DEVICE Ticket read(const Scope& scope, Span to, RemoteSpan from,
                             const Extras& extras = {}) const {
    return post(scope, op::read(to, from, extras));
  }

  template <class Scope>
  WV_HOST_DEVICE Ticket send(const Scope& scope, Span from, const Extras& extras = {}) const {
    return post(scope, op::send(from, extras));
  }

  template <class Scope>
  WV_HOST_DEVICE Ticket send_inline(const Scope& scope, const void* from, std::uint64_t size,
                                    const Extras& extras = {}) const {
    return post(scope, op::send_inline(from, size, extras));
  }

  template <class Scope>
  WV_HOST_DEVICE Ticket fetch_add(const Scope& scope, Span old_value, RemoteSpan word,
                                  std::uint64_t add, const Extras& extras = {}) const {
    return post(scope, op::fetch_add(old_value, word, add, extras));
  }

  template <class Scope>
  WV_HOST_DEVICE Ticket compare_swap(const Scope& scope, Span old_value, RemoteSpan word,
                                     std::uint64_t expected, std::uint64_t desired,
                                     const Extras& extras = {}) const {
    return post(scope, op::compare_swap(old_value, word, expected, desired, extras));
  }

  template <class Scope>
  WV_HOST_DEVICE Ticket signal(const Scope& scope, const Extras& extras) const {
    return post(scope, op::signal(extras));
  }

  template <class Scope>
  WV_HOST_DEVICE ReceiveTicket receive(const Scope& scope, Span to) const {
    return detail::post_receive(detail::group_of(scope), handle_, to);
  }

  /// Never block: `Status::pending` means not yet. They move inbound data like a wait.
  template <class Scope>
  WV_HOST_DEVICE Status poll(const Scope& scope, Ticket ticket) const {
    const Status status = wait(scope, ticket, Timeout::seconds(0));
    return status == Status::timeout ? Status::pending : status;
  }
  template <class Scope>
  WV_HOST_DEVICE Received poll(const Scope& scope, ReceiveTicket ticket) const {
    Received received = wait(scope, ticket, Timeout::seconds(0));
    if (received.status == Status::timeout) received.status = Status::pending;
    return received;
  }

  template <class Scope>
  WV_HOST_DEVICE Status wait(const Scope& scope, Ticket ticket, Timeout timeout = {}) const {
    return detail::wait_completion(detail::group_of(scope), handle_, ticket, timeout);
  }

  template <class Scope>
  WV_HOST_DEVICE Received wait(const Scope& scope, ReceiveTicket ticket,
                               Timeout timeout = {}) const {
    return detail::wait_receive(detail::group_of(scope), handle_, ticket, timeout);
  }

  /// Waits until the signal, in GPU or pinned memory, holds `value` or more. Every thread of the
  /// scope then sees the data that was written before it.
  template <class Scope>
  WV_HOST_DEVICE Status wait(const Scope& scope, Signal signal, std::uint64_t value,
                             Timeout timeout = {}) const {
    return detail::wait_signal(detail::group_of(scope), handle_, signal, value, timeout);
  }

  /// Waits for everything that kernels have posted to this queue so far, receives apart.
  template <class Scope>
  WV_HOST_DEVICE Status wait_all(const Scope& scope, Timeout timeout = {}) const {
    return detail::wait_all(detail::group_of(scope), handle_, timeout);
  }

 private:
  friend class api::Recording;
  detail::QueueHandle handle_;
};

}  // namespace wv
