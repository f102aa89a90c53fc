#pragma once

#include <cstdint>
#include <optional>

#include "transport/context.hpp"
#include "transport/early_packets.hpp"
#include "transport/requester.hpp"
#include "transport/send_queue.hpp"
#include "wire/gap_report.hpp"

namespace wv::transport {

/// Matches responses to requests, decides when to retry and when to give up, and completes
/// requests in order.
class Completer {
 public:
  Completer(Context& context, SendQueue& queue, Requester& requester, CompletionQueue& completions)
      : context_(context), queue_(queue), requester_(requester), completions_(completions) {}

  /// Call once the send attributes are set.
  void start();

  void receive(const wire::Packet& packet, std::uint32_t rail, Time now);
  void drop_early_packets() { early_.clear(); }

  /// Acts on the timers, lets the requester send, and completes what is done. Returns the status
  /// of a request that has failed, which fails the queue pair, or `ok`.
  Status run(Turn& turn, Time now);

  /// Completes everything with an error: the first with `status`, the rest as flushed.
  void flush(Status status);

  /// After `flush`, lets new requests follow the last packet that was sent.
  void restart();

  Time deadline() const { return deadline_; }
  /// Whether nothing can move because the next payload has not come from the GPU.
  bool waits_to_fetch() const {
    if (paused_) return false;
    if (requester_.next() != acknowledged()) return requester_.waits_to_repair();
    return !throttled_ && requester_.waits_for_gpu();
  }
  Position acknowledged() const { return acknowledged_.position; }

 private:
  void on_acknowledge(wire::Syndrome syndrome, Position position, std::uint32_t rail, Time now);
  void place(const wire::Packet& packet, Time now);
  void on_rnr_nak(wire::Syndrome syndrome, Time now);
  bool acknowledge_before(Position position, Time now);
  void move_to(Position position, Time now);
  void repair(Time now);
  void pause(Time now, Duration time, Status if_too_long);
  void give_up(Status status);
  bool spend_retry();
  void finish_acknowledged(Time now);
  Status complete(Time now);
  Status on_stop(Time now);
  void finish_head(Status status);

  // In timeouts.cpp.
  Duration timeout() const;
  void set_timer(Time now);
  void on_timer(Turn& turn);
  bool waits_out_pause(Turn& turn);
  void on_timeout(Time now);
  void go_back();
  /// The peer has told of a packet for the first time.
  void on_news() {
    retries_ = 0;
    silence_ = held_ = {};
    deadline_ = kNever;
    probed_ = false;
  }

  // In selective_repeat.cpp.
  bool shows_working(const wire::Packet& response, std::uint32_t rail) const;
  void on_gap_report(std::int64_t ahead, wire::GapReport report, std::uint32_t rail, Time now);
  void on_early_response(const wire::Packet& packet, Position position, std::uint32_t rail,
                         Time now);
  void on_early_acknowledge(Position end, std::uint32_t rail, Time now);
  void catch_up(Time now);
  void probe(Time now);

  Context& context_;
  SendQueue& queue_;
  Requester& requester_;
  CompletionQueue& completions_;
  Cursor acknowledged_;  ///< The first packet that is neither acknowledged nor answered.

  Time deadline_ = kNever;  ///< Of the pause if there is one, otherwise of the timeout.
  Time progress_ = kNever;  ///< When the oldest request last moved.
  Time gpu_wait_ = kNever;  ///< Since when it has waited for nothing but the local GPU.
  Duration silence_{};      ///< Timeouts since the peer was last heard, added up.
  Duration held_{};         ///< The part of a silence for which this host held the packets.
  std::optional<Time> last_loss_;
  std::uint32_t retries_ = 0;
  std::uint32_t rnr_retries_ = 0;
  bool paused_ = false;
  bool repairing_ = false;  ///< Already resending from `acknowledged_`.
  bool throttled_ = false;  ///< The pacer or the sink held data back in the last turn.
  bool was_held_ = false;
  bool probed_ = false;   ///< Since the last news.
  bool hurried_ = false;  ///< The timer is for an early probe, not for a timeout.

  Position executed_ = 0;  ///< The peer has acknowledged this far, past responses that are missing.
  EarlyPackets early_;
};

}  // namespace wv::transport
