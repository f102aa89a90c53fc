// Operations in CUDA stream order. It needs no CUDA header and no nvcc. See docs/streams.md.
#pragma once

#include <cstdint>
#include <memory>

#include "warpverbs/nic.hpp"
#include "warpverbs/operation.hpp"
#include "warpverbs/queue.hpp"
#include "warpverbs/timeout.hpp"

namespace wv {

namespace api {
class Recording;
}

/// Steps for a CUDA stream: record them once, and enqueue them any number of times. One kernel
/// launch starts them all, so a sequence is faster than its steps enqueued one by one.
///
/// A post starts when the stream reaches it, and does not hold the stream. A wait holds the stream
/// and never the host. Steps take effect in order, except that posts to different queues with no
/// other step between them start together. They count as a kernel's: they share the tickets and
/// the order of `Queue::device`.
///
/// A wait that fails, or passes its deadline, fails every queue of its sequence, so that nothing
/// computed from missing data is passed on. Check `Queue::status` after synchronising the stream.
///
/// Recording throws `Error` for a bad step and leaves the sequence as it was. One thread at a time
/// may use a sequence. It may be destroyed once enqueued, but its queues and regions must outlive
/// the stream's work and any graph that captured it.
class Sequence {
 public:
  /// For queues on the GPU of this NIC. It binds the NIC as `Queue::device` does.
  explicit Sequence(Nic& nic);

  /// Inline bytes, up to `kMaxInlineSize`, are read from host memory now.
  Sequence& post(Queue& queue, const Operation& operation);

  Sequence& write(Queue& queue, RemoteSpan to, Span from, const Extras& extras = {}) {
    return post(queue, op::write(to, from, extras));
  }
  Sequence& read(Queue& queue, Span to, RemoteSpan from, const Extras& extras = {}) {
    return post(queue, op::read(to, from, extras));
  }
  Sequence& send(Queue& queue, Span from, const Extras& extras = {}) {
    return post(queue, op::send(from, extras));
  }
  Sequence& signal(Queue& queue, const Extras& extras) { return post(queue, op::signal(extras)); }

  /// Its ticket goes to `*ticket` unless that is null. Like every pointer in a step, it must be
  /// one that the GPU can use.
  Sequence& receive(Queue& queue, Span to, ReceiveTicket* ticket = nullptr);

  /// Waits for the receive that `*ticket` names when the stream gets here. What it brought, or why
  /// it failed, goes to `*result` unless that is null.
  Sequence& wait(Queue& queue, const ReceiveTicket* ticket, Received* result = nullptr,
                 Timeout timeout = {});

  /// Waits until the signal, in GPU or pinned memory, holds `value` or more.
  Sequence& wait(Queue& queue, Signal signal, std::uint64_t value, Timeout timeout = {});

  /// Waits until the signal holds `count` or more, and subtracts `count`. With `then_add` at the
  /// peers, the same step serves every round of a loop and every replay of a graph. The signal
  /// must be in GPU memory, and only one stream at a time may consume it.
  Sequence& consume(Queue& queue, Signal signal, std::uint64_t count = 1, Timeout timeout = {});

  /// Wait for all the operations, or all the receives, that streams and kernels have posted to the
  /// queue so far.
  Sequence& wait_all(Queue& queue, Timeout timeout = {});
  Sequence& wait_receives(Queue& queue, Timeout timeout = {});

  /// Waits until later work may change the sources of this sequence's writes and sends so far.
  /// Short ones in GPU memory are copied as they are posted, and then this costs nothing.
  Sequence& wait_sources(Timeout timeout = {});

  /// Stores into a signal of this process, in GPU or pinned memory. Whoever sees the value also
  /// sees the stream's earlier work.
  Sequence& set(Signal signal, std::uint64_t value);

  /// Adds to a pinned counter, which must outlive the stream's work. Deferred work that this starts
  /// sees the stream's earlier work. To wait for a counter, wait for `Queue::watch` of it.
  Sequence& add(Counter& counter, std::uint64_t count = 1);

  /// Launches the steps on the stream, which may be capturing a graph, and returns at once. Throws
  /// `Error` if CUDA refuses.
  void enqueue(CudaStream stream);

 private:
  friend class QueueGroup;
  friend class StreamQueue;
  explicit Sequence(std::shared_ptr<api::NicState> nic);
  api::Recording& recording() const;

  struct Release {
    void operator()(api::Recording* recording) const noexcept;
  };
  std::unique_ptr<api::Recording, Release> recording_;
};

/// A queue on a stream, from `Queue::on`. Each call enqueues a `Sequence` of that one step, and
/// throws as that does. It is valid while the `Queue` is neither destroyed nor moved.
class StreamQueue {
 public:
  void post(const Operation& operation) const { begin().post(*queue_, operation).enqueue(stream_); }

  void write(RemoteSpan to, Span from, const Extras& extras = {}) const {
    post(op::write(to, from, extras));
  }
  void write_inline(RemoteSpan to, const void* from, std::uint64_t size,
                    const Extras& extras = {}) const {
    post(op::write_inline(to, from, size, extras));
  }
  void read(Span to, RemoteSpan from, const Extras& extras = {}) const {
    post(op::read(to, from, extras));
  }
  void send(Span from, const Extras& extras = {}) const { post(op::send(from, extras)); }
  void send_inline(const void* from, std::uint64_t size, const Extras& extras = {}) const {
    post(op::send_inline(from, size, extras));
  }
  void fetch_add(Span old_value, RemoteSpan word, std::uint64_t add,
                 const Extras& extras = {}) const {
    post(op::fetch_add(old_value, word, add, extras));
  }
  void compare_swap(Span old_value, RemoteSpan word, std::uint64_t expected, std::uint64_t desired,
                    const Extras& extras = {}) const {
    post(op::compare_swap(old_value, word, expected, desired, extras));
  }
  void signal(const Extras& extras) const { post(op::signal(extras)); }

  void receive(Span to, ReceiveTicket* ticket = nullptr) const {
    begin().receive(*queue_, to, ticket).enqueue(stream_);
  }
  void wait(const ReceiveTicket* ticket, Received* result = nullptr, Timeout timeout = {}) const {
    begin().wait(*queue_, ticket, result, timeout).enqueue(stream_);
  }
  void wait(Signal signal, std::uint64_t value, Timeout timeout = {}) const {
    begin().wait(*queue_, signal, value, timeout).enqueue(stream_);
  }
  void consume(Signal signal, std::uint64_t count = 1, Timeout timeout = {}) const {
    begin().consume(*queue_, signal, count, timeout).enqueue(stream_);
  }
  void wait_all(Timeout timeout = {}) const { begin().wait_all(*queue_, timeout).enqueue(stream_); }
  void wait_receives(Timeout timeout = {}) const {
    begin().wait_receives(*queue_, timeout).enqueue(stream_);
  }

 private:
  friend class Queue;
  StreamQueue(Queue& queue, CudaStream stream) : queue_(&queue), stream_(stream) {}
  Sequence begin() const;

  Queue* queue_;
  CudaStream stream_;
};

}  // namespace wv
