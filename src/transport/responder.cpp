#include "transport/responder.hpp"

#include <algorithm>
#include <cstring>

namespace wv::transport {

using memory::Priority;
using memory::Reach;
using wire::Family;
using wire::NakCode;

void Responder::receive(const wire::Packet& packet, Time now) {
  const std::int32_t ahead = packet.headers.psn - expected_;
  if (ahead < 0) return on_duplicate(packet, now);
  if (refused_ || retirer_.failed()) return;
  if (ahead > 0) return on_gap(packet);
  if (accept(packet, now) && !early_.empty()) [[unlikely]]
    accept_early(now);
}

bool Responder::accept(const wire::Packet& packet, Time now) {
  const Verdict verdict = execute(packet);
  if (verdict == Verdict::accepted) [[likely]] {
    nak_outstanding_ = false;
    rnr_naks_in_a_row_ = 0;
  } else if (verdict == Verdict::not_ready) {
    answer_not_ready(now);
  } else if (verdict == Verdict::denied) {
    deny(wire::traits(packet.headers.opcode));
  } else {
    refuse(verdict);
  }
  return verdict == Verdict::accepted;
}

/// Executes the packets that were waiting for the one just accepted.
void Responder::accept_early(Time now) {
  Rails& rails = context_.rails;
  const std::uint32_t latest = rails.for_responses();
  const wire::Psn before = expected_;
  bool accepted = true;
  const auto use = [&](const wire::Packet& packet, std::uint32_t rail) {
    rails.respond_on(rail);
    accepted = accept(packet, now);
  };
  while (accepted && !retirer_.failed() && early_.take(expected_, use)) {
  }
  rails.respond_on(latest);
  // Their reports may not have gone, and the peer's window waits for them.
  if (accepted && expected_ != before) retirer_.acknowledge(expected_.previous());
}

/// Rule: a duplicate send or write is acknowledged, and not executed again.
void Responder::on_duplicate(const wire::Packet& packet, Time now) {
  ++context_.counters.duplicate_requests;
  const Family family = wire::traits(packet.headers.opcode).family;
  if (family == Family::read || family == Family::atomic || family == Family::atomic_write) {
    retirer_.repeat(packet.headers);
  } else if (!refused_) {
    retirer_.acknowledge(expected_.previous());
  }
  retirer_.on_retry(packet.headers.psn, now);
  if (!context_.rails.several()) return;
  context_.rails.on_repeat();
  reporter_.echo(packet, context_.rails.for_responses());
}

/// Rule: a gap draws one NAK, with the expected number, until it is repaired.
void Responder::on_gap(const wire::Packet& packet) {
  ++context_.counters.out_of_sequence_requests;
  if (nak_outstanding_) return;
  const std::uint32_t rail = context_.rails.for_responses();
  if (context_.selective() &&
      early_.keep(*context_.receive.network.pool, expected_, packet, rail)) {
    return reporter_.on_early(packet.headers, rail);
  }
  nak_outstanding_ = true;
  if (context_.selective()) return reporter_.ask_to_go_back();
  retirer_.nak(expected_, wire::Syndrome::nak(NakCode::sequence_error));
}

Responder::Verdict Responder::execute(const wire::Packet& packet) {
  const wire::OpcodeTraits& traits = wire::traits(packet.headers.opcode);
  if (traits.family == Family::unsupported || !follows_in_order(traits) ||
      !has_right_length(packet)) {
    return Verdict::invalid;
  }
  if (!retirer_.has_room()) return Verdict::not_ready;
  if (traits.family == Family::send || traits.family == Family::write) return take_data(packet);
  // Rule: the peer may have only `max_reads` reads and atomics unanswered.
  if (!retirer_.has_room_to_answer()) return Verdict::invalid;
  if (traits.family == Family::atomic_write) return begin_atomic_write(packet);
  return traits.family == Family::read ? begin_read(packet.headers) : begin_atomic(packet.headers);
}

/// Rule: a message that has begun is continued, by its own kind of packet, before another begins.
bool Responder::follows_in_order(const wire::OpcodeTraits& traits) const {
  return message_ ? !traits.first && traits.family == message_->family : traits.first;
}

/// Rule: first and middle packets are exactly one MTU, unpadded, and a last one is not empty.
bool Responder::has_right_length(const wire::Packet& packet) const {
  const wire::OpcodeTraits& traits = wire::traits(packet.headers.opcode);
  if (traits.reth && packet.headers.length > kMaxMessageSize) return false;
  const std::size_t size = packet.payload.size();
  if (!traits.last) return size == context_.mtu() && packet.padding == 0;
  return size <= context_.mtu() && (traits.first || size != 0);
}

Responder::Verdict Responder::take_data(const wire::Packet& packet) {
  const wire::Headers& headers = packet.headers;
  const wire::OpcodeTraits& traits = wire::traits(headers.opcode);
  Message message =
      message_.value_or(Message{traits.family, headers.address, headers.key, headers.length});
  const bool is_write = traits.family == Family::write;
  const auto place_payload = [&] {
    if (is_write) return place_write(packet, message);
    return traits.invalidate ? place_and_invalidate(packet, message) : place_send(packet, message);
  };
  const Verdict verdict = place_payload();
  if (verdict != Verdict::accepted) return verdict;

  message.received += packet.payload.size();
  message_ = traits.last ? std::nullopt : std::optional(message);
  if (traits.last) retirer_.count_message();
  if (traits.last && (!is_write || traits.immediate)) {
    receives_.fill();
    retirer_.complete_receive(
        {.has_immediate = traits.immediate,
         .was_write = is_write,
         .solicited = headers.solicited,
         .invalidated = traits.invalidate,
         .immediate = traits.immediate || traits.invalidate ? headers.immediate : 0,
         .size = static_cast<std::uint32_t>(message.received)});
  }
  if (headers.ack_request) retirer_.acknowledge(expected_);
  expected_ = expected_ + 1;
  return Verdict::accepted;
}

Responder::Verdict Responder::place_send(const wire::Packet& packet, const Message& message) {
  const ReceiveRequest* receive = receives_.current();
  if (receive == nullptr) return Verdict::not_ready;
  const std::uint64_t end = message.received + packet.payload.size();
  if (end > kMaxMessageSize) return Verdict::invalid;
  if (end > receive->local.size()) return Verdict::receive_too_small;
  Pieces pieces;
  if (!pieces.resolve_receive(context_, receive->local, message.received, packet.payload.size())) {
    return Verdict::bad_receive;
  }
  return place(pieces, packet.payload);
}

Responder::Verdict Responder::place_and_invalidate(const wire::Packet& packet,
                                                   const Message& message) {
  if (retirer_.needs_keys()) return Verdict::not_ready;
  const Verdict verdict = place_send(packet, message);
  if (verdict != Verdict::accepted) return verdict;
  return context_.invalidate_for_peer(packet.headers.immediate) ? verdict : Verdict::bad_invalidate;
}

Responder::Verdict Responder::place(const Pieces& pieces, std::span<const std::byte> payload) {
  if (retirer_.holds_word_in(pieces)) return Verdict::not_ready;
  const std::optional<memory::JobId> job =
      pieces.scatter(context_.jobs, payload, Priority::request);
  if (!job) return Verdict::not_ready;
  retirer_.follow(*job);
  return Verdict::accepted;
}

Responder::Verdict Responder::place_write(const wire::Packet& packet, const Message& message) {
  const wire::OpcodeTraits& traits = wire::traits(packet.headers.opcode);
  const auto size = static_cast<std::uint32_t>(packet.payload.size());
  const std::uint64_t left = message.length - message.received;
  if (traits.last ? size != left : size >= left) return Verdict::invalid;

  // Rule: key, domain, rights and range are checked for every packet, since the region may go in
  // mid-message. Checking all that is left also refuses a long write before any of it lands.
  const memory::Location at = context_.locate_remote(
      message.key, message.address + message.received, left, Access::remote_write);
  if (at.reach == Reach::denied) return Verdict::denied;
  // Rule: a write with an immediate consumes a receive.
  if (traits.immediate && receives_.current() == nullptr) return Verdict::not_ready;

  if (traits.first && memory::is_signal_word(at.address, size)) return place_word(packet, at);
  if (packet.headers.solicited && packet.headers.opcode == wire::Opcode::write_only && size > 8 &&
      (at.address + size) % 8 == 0) {
    return place_with_signal(packet, at);
  }
  Pieces pieces;
  pieces.add(at, size);
  return place(pieces, packet.payload);
}

/// If only the word finds no room, the retry places the same data again, still before it.
Responder::Verdict Responder::place_with_signal(const wire::Packet& packet, memory::Location at) {
  const auto size = static_cast<std::uint32_t>(packet.payload.size() - 8);
  Pieces pieces;
  pieces.add(at, size);
  const Verdict verdict = place(pieces, packet.payload.first(size));
  if (verdict != Verdict::accepted) return verdict;
  wire::Packet word = packet;
  word.headers.address += size;
  word.payload = packet.payload.last(8);
  at.address += size;
  return place_word(word, at);
}

/// Stores a word whole, and after all that came before it.
Responder::Verdict Responder::place_word(const wire::Packet& packet, memory::Location at) {
  if (at.reach == Reach::host) {
    std::uint64_t value = 0;
    std::memcpy(&value, packet.payload.data(), sizeof value);
    retirer_.store_host_word(packet.headers, at.address, value);
    return Verdict::accepted;
  }
  if (retirer_.holds_words()) return Verdict::not_ready;
  Pieces pieces;
  pieces.add(at, 8);
  return place(pieces, packet.payload);
}

Responder::Verdict Responder::begin_read(const wire::Headers& request) {
  if (context_.locate_remote(request.key, request.address, request.length, Access::remote_read)
          .reach == Reach::denied) {
    return Verdict::denied;
  }
  retirer_.count_message();
  retirer_.answer(request);
  expected_ = expected_ + context_.packets_for(request.length);
  return Verdict::accepted;
}

Responder::Verdict Responder::begin_atomic(const wire::Headers& request) {
  if (request.address % 8 != 0) return Verdict::invalid;  // Rule: atomics are aligned.
  const memory::Location at =
      context_.locate_remote(request.key, request.address, 8, Access::remote_atomic);
  if (at.reach == Reach::denied) return Verdict::denied;
  if (at.address % 8 != 0) return Verdict::invalid;
  memory::Staging result;
  if (at.reach == Reach::gpu) {
    memory::JobQueue& jobs = context_.jobs;
    if (retirer_.holds_words() || !jobs.has_room(1, Priority::request)) return Verdict::not_ready;
    const std::optional<memory::Staging> staging = jobs.take_staging();
    if (!staging) return Verdict::not_ready;
    result = *staging;
    const bool adds = request.opcode == wire::Opcode::fetch_add;
    jobs.atomic(result, adds ? detail::JobKind::fetch_add : detail::JobKind::compare_swap,
                at.address, request.operand, request.compare);
  } else {
    retirer_.hold_word(at.address);
  }
  retirer_.count_message();
  retirer_.answer(request, result);
  expected_ = expected_ + 1;
  return Verdict::accepted;
}

Responder::Verdict Responder::begin_atomic_write(const wire::Packet& packet) {
  const wire::Headers& request = packet.headers;
  if (request.length != 8 || !memory::is_signal_word(request.address, packet.payload.size())) {
    return Verdict::invalid;
  }
  const memory::Location at =
      context_.locate_remote(request.key, request.address, 8, Access::remote_write);
  if (at.reach == Reach::denied) return Verdict::denied;
  if (at.address % 8 != 0) return Verdict::invalid;
  if (const Verdict verdict = place_word(packet, at); verdict != Verdict::accepted) return verdict;
  retirer_.count_message();
  retirer_.answer(request);
  expected_ = expected_ + 1;
  return Verdict::accepted;
}

void Responder::answer_not_ready(Time now) {
  const ReceiveAttributes& attributes = context_.receive;
  // Code 0 is the longest of all.
  const std::uint32_t longest =
      attributes.rnr_timer == 0 ? 0 : std::max(attributes.rnr_timer, attributes.longest_rnr_timer);
  const std::uint32_t timer = std::min(attributes.rnr_timer + rnr_naks_in_a_row_, longest);
  if (timer < longest) ++rnr_naks_in_a_row_;
  nak_outstanding_ = true;  // The packets behind this one are no new gap.
  retirer_.nak(expected_, wire::Syndrome::rnr_nak(static_cast<std::uint8_t>(timer)));
  retirer_.on_retry(expected_, now);  // That NAK can itself be held up by the GPU.
}

void Responder::deny(const wire::OpcodeTraits& traits) {
  Access wanted = Access::remote_write;
  if (traits.family == Family::read) wanted = Access::remote_read;
  if (traits.family == Family::atomic) wanted = Access::remote_atomic;
  // Rule: an operation that the queue pair itself has switched off is invalid, whatever its key.
  if (!allows(context_.protection.access, wanted)) return refuse(Verdict::invalid);
  if (traits.immediate && receives_.current() != nullptr) {
    receives_.fill();
    retirer_.complete_receive({.status = Status::remote_access_error, .was_write = true});
  }
  refuse(Verdict::denied);
}

void Responder::refuse(Verdict verdict) {
  refused_ = true;
  if (verdict == Verdict::denied) {
    ++context_.counters.access_errors;
    retirer_.refuse(expected_, NakCode::remote_access_error, Status::refused_request);
  } else if (verdict == Verdict::bad_receive) {
    retirer_.refuse(expected_, NakCode::remote_operation_error, Status::local_access_error);
  } else if (verdict == Verdict::bad_invalidate) {
    ++context_.counters.access_errors;
    retirer_.refuse(expected_, NakCode::remote_operation_error, Status::remote_invalid_request);
  } else {
    // Rule: a send too large for its receive fails at both ends.
    ++context_.counters.invalid_requests;
    retirer_.refuse(
        expected_, NakCode::invalid_request,
        verdict == Verdict::invalid ? Status::refused_request : Status::receive_too_small);
  }
}

}  // namespace wv::transport
