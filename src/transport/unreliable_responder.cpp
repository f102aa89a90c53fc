// The responder's rules for the two services that never answer.
#include "transport/responder.hpp"

namespace wv::transport {

/// Rule: on an unreliable connection a first packet always begins a message, whatever its number.
/// A gap, or a request that is not allowed, drops the rest of the message and keeps its receive.
void Responder::receive_unreliable(wire::Packet packet) {
  if (refused_ || retirer_.failed()) return;
  wire::Headers& headers = packet.headers;
  const bool first = wire::traits(headers.opcode).first;
  if (headers.psn != expected_) ++context_.counters.out_of_sequence_requests;
  if (first || headers.psn != expected_) message_.reset();
  expected_ = headers.psn;
  headers.ack_request = false;
  const bool continues_nothing = !first && !message_;
  const Verdict verdict = execute(packet);
  if (verdict == Verdict::accepted) return;
  message_.reset();
  expected_ = expected_ + 1;
  if (verdict == Verdict::receive_too_small) return refuse(verdict);
  if (!continues_nothing) drop(verdict);
}

void Responder::receive_datagram(const wire::Packet& packet, const wire::RoutingHeader& routing) {
  if (refused_ || retirer_.failed()) return;
  const Verdict verdict = place_datagram(packet, routing);
  Completion completion{.source_queue = packet.headers.source_queue};
  if (verdict == Verdict::accepted) {
    completion.has_immediate = wire::traits(packet.headers.opcode).immediate;
    completion.solicited = packet.headers.solicited;
    completion.immediate = completion.has_immediate ? packet.headers.immediate : 0;
    completion.size = static_cast<std::uint32_t>(routing.size() + packet.payload.size());
  } else {
    drop(verdict);
    // Rule: a shared receive cannot be put back, so one that is too small completes.
    if (verdict != Verdict::receive_too_small || !receives_.is_shared()) return;
    completion.status = Status::receive_too_small;
  }
  receives_.fill();
  retirer_.complete_receive(completion);
}

Responder::Verdict Responder::place_datagram(const wire::Packet& packet,
                                             const wire::RoutingHeader& routing) {
  if (packet.headers.key != context_.queue_key()) return Verdict::denied;
  if (packet.payload.size() > wire::kMaxMtu) return Verdict::invalid;
  if (!retirer_.has_room()) return Verdict::not_ready;
  const ReceiveRequest* receive = receives_.current();
  if (receive == nullptr) return Verdict::not_ready;
  if (routing.size() + packet.payload.size() > receive->local.size()) {
    return Verdict::receive_too_small;
  }
  Pieces front;
  Pieces rest;
  if (!front.resolve_receive(context_, receive->local, 0, routing.size()) ||
      !rest.resolve_receive(context_, receive->local, routing.size(), packet.payload.size())) {
    return Verdict::bad_receive;
  }
  const Verdict verdict = place(front, routing);
  return verdict == Verdict::accepted ? place(rest, packet.payload) : verdict;
}

/// Rule: only a faulty receive fails an unreliable queue pair.
void Responder::drop(Verdict verdict) {
  if (verdict == Verdict::bad_receive) return refuse(verdict);
  if (verdict == Verdict::denied) {
    ++context_.counters.access_errors;
  } else if (verdict != Verdict::not_ready) {
    ++context_.counters.invalid_requests;
  }
}

}  // namespace wv::transport
