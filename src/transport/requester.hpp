#pragma once

#include <cstdint>

#include "transport/context.hpp"
#include "transport/pieces.hpp"
#include "transport/send_queue.hpp"

namespace wv::transport {

/// Turns queued requests into packets. The completer tells it how far it may go, and sends it back.
class Requester {
 public:
  Requester(Context& context, SendQueue& queue)
      : context_(context), queue_(queue), prefetch_(context.jobs) {}

  /// Sends what is ready, up to `window` packets from `acknowledged`.
  void transmit(Turn& turn, Position acknowledged, std::uint32_t window);

  /// Continues from `cursor`, which is the first packet that is not acknowledged.
  void seek(Cursor cursor);

  /// A response for `position` was accepted.
  void on_response(const Work& work, Position position);

  Position next() const { return next_.position; }
  Position sent() const { return sent_; }  ///< One past the furthest packet ever sent.
  /// Whether the last packet left it to the next one to ask for an acknowledgement.
  bool owes_ack_request() const { return unrequested_ != 0 && next() == sent_; }
  bool waits_for_gpu() const;

 private:
  bool ready(Position acknowledged, std::uint32_t window) const;
  void prefetch(Position limit);
  void warm_ahead() const;
  Position request_end(const Work& work, Position position) const;
  void advance(const Work& work, Position to);
  void send_data(Turn& turn, Work& work, Position acknowledged, std::uint32_t window);
  void adapt(Turn& turn, const SendRequest& request, wire::Headers& headers) const;
  void send_query(Turn& turn, const Work& work);
  std::uint32_t payload_size(const Work& work, Position position) const;

  Context& context_;
  SendQueue& queue_;
  Prefetch prefetch_;
  Cursor next_;
  Cursor fetch_;  ///< Runs ahead of `next_`.
  Position sent_ = 0;
  std::uint32_t reads_in_flight_ = 0;
  std::uint32_t unrequested_ = 0;  ///< Packets since the last that asked for an acknowledgement.
};

}  // namespace wv::transport
