#pragma once

#include <cstdint>

#include "transport/context.hpp"
#include "transport/requester.hpp"
#include "transport/send_queue.hpp"
#include "transport/window.hpp"

namespace wv::transport {

/// Matches responses to requests, decides when to retry and when to give up, and completes
/// requests in order.
class Completer {
 public:
  Completer(Context& context, SendQueue& queue, Requester& requester, CompletionQueue& completions)
      : context_(context), queue_(queue), requester_(requester), completions_(completions) {}

  /// Call once the send attributes are set.
  void start() { window_ = Window(context_.send.window); }

  void receive(const wire::Packet& packet, Time now);

  /// Acts on the timers, lets the requester send, and completes what is done. Returns the status
  /// of a request that has failed, which fails the queue pair, or `ok`.
  Status run(Turn& turn, Time now);

  /// Completes everything with an error: the first with `status`, the rest as flushed.
  void flush(Status status);

  /// After `flush`, lets new requests follow the last packet that was sent.
  void restart();

  Time deadline() const { return deadline_; }
  /// Whether nothing is in flight because the next payload has not come from the GPU.
  bool waits_to_fetch() const {
    return !paused_ && requester_.next() == acknowledged() && requester_.waits_for_gpu();
  }
  Position acknowledged() const { return acknowledged_.position; }

 private:
  void on_acknowledge(wire::Syndrome syndrome, Position position, Time now);
  void on_data(const wire::Packet& packet, Position position, Time now);
  void on_rnr_nak(wire::Syndrome syndrome, Time now);
  void on_timeout();
  bool acknowledge_before(Position position, Time now);
  void move_to(Position position, Time now);
  void repair();
  void pause(Time now, Duration time, Status if_too_long);
  void give_up(Status status);
  bool spend_retry();
  Duration timeout() const;
  void finish_acknowledged(Time now);
  Status complete(Time now);
  Status on_stop(Time now);
  void finish_head(Status status);

  Context& context_;
  SendQueue& queue_;
  Requester& requester_;
  CompletionQueue& completions_;
  Window window_;
  Cursor acknowledged_;  ///< The first packet that is neither acknowledged nor answered.

  Time deadline_ = kNever;  ///< Of the pause if there is one, otherwise of the timeout.
  Time progress_ = kNever;  ///< When the oldest request last moved.
  Time gpu_wait_ = kNever;  ///< Since when it has waited for nothing but the local GPU.
  Duration silence_{};      ///< Timeouts since the peer was last heard, added up.
  std::uint32_t retries_ = 0;
  std::uint32_t rnr_retries_ = 0;
  bool paused_ = false;
  bool repairing_ = false;  ///< Already resending from `acknowledged_`.
};

}  // namespace wv::transport
