#include "transport/answers.hpp"

#include <algorithm>

namespace wv::transport {

Answers::Index Answers::oldest() const {
  return end_ - std::min<Index>(end_, context_.receive.max_reads);
}

bool Answers::has_room() const {
  if (end_ < context_.receive.max_reads) return true;
  return context_.receive.max_reads != 0 && answers_[oldest()].answered;
}

Answers::Index Answers::add(const wire::Headers& request, std::uint32_t message_number) {
  // A new request shows that the peer has the oldest answer, whatever a late duplicate asked for.
  if (end_ >= context_.receive.max_reads && answers_[oldest()].due) {
    settle(answers_[oldest()]);
    restart_prefetch();
  }
  const bool reads = request.opcode == wire::Opcode::read_request;
  const std::uint32_t size = reads ? request.length : 0;
  const memory::Reach reach =
      context_.locate_remote(request.key, request.address, size, Access::none).reach;
  answers_[end_] = {.whole = {request.psn, request.address, size, context_.packets_for(size)},
                    .part = {},
                    .key = request.key,
                    .message_number = message_number,
                    .rail = context_.rails.for_responses(),
                    .right = reads ? Access::remote_read : Access::none,
                    .is_read = is_answered_as_read(request.opcode),
                    .on_gpu = reach == memory::Reach::gpu};
  return end_++;
}

void Answers::release(Index index, std::uint64_t old_value) {
  answers_[index].old_value = old_value;
  released_ = index + 1;
  make_due(index, answers_[index].whole);
}

void Answers::make_due(Index index, const Part& part) {
  Answer& answer = answers_[index];
  if (answer.is_read && !answer.due) ++reads_due_;
  answer.part = part;
  answer.sent = 0;
  answer.due = true;
  next_ = std::min(next_, index);
}

void Answers::settle(Answer& answer) {
  if (answer.is_read) --reads_due_;
  answer.due = false;
  answer.answered = true;
  while (next_ != released_ && !answers_[next_].due) ++next_;
}

void Answers::repeat(const wire::Headers& request) {
  // From the newest back, since sequence numbers of long ago may have come round again.
  for (Index index = released_; index-- > oldest();) {
    const Answer& answer = answers_[index];
    const std::int32_t skipped = request.psn - answer.whole.psn;
    if (skipped < 0) continue;
    if (static_cast<std::uint32_t>(skipped) >= answer.whole.packets) return;
    if (answer.is_read != is_answered_as_read(request.opcode)) return;
    // What is still to be sent needs no repeating, and keeps what has been fetched for it.
    if (answer.due && request.psn - (answer.part.psn + answer.sent) >= 0) return;
    Part part = answer.whole;
    if (request.opcode == wire::Opcode::read_request) {
      const std::uint64_t offset = std::uint64_t{context_.mtu()} * static_cast<unsigned>(skipped);
      if (request.key != answer.key || request.address != part.address + offset ||
          request.length > part.size - offset) {
        return;
      }
      part = {request.psn, request.address, request.length, context_.packets_for(request.length)};
    }
    answers_[index].rail = context_.rails.for_responses();
    make_due(index, part);
    if (answer.on_gpu && index <= fetch_index_) restart_prefetch();
    return;
  }
}

bool Answers::resolve(const Answer& answer, std::uint32_t packet, Pieces& pieces) const {
  const std::uint64_t offset = std::uint64_t{packet} * context_.mtu();
  const auto size = static_cast<std::uint32_t>(
      std::min<std::uint64_t>(context_.mtu(), answer.part.size - offset));
  const memory::Location at =
      context_.locate_remote(answer.key, answer.part.address + offset, size, answer.right);
  pieces.add(at, size);
  return at.reach != memory::Reach::denied && (answer.on_gpu || !pieces.on_gpu());
}

void Answers::restart_prefetch() {
  prefetch_.clear();
  fetch_index_ = next_;
  fetch_packet_ = 0;
}

void Answers::prefetch() {
  if (fetch_index_ < next_) restart_prefetch();
  for (; fetch_index_ != released_; ++fetch_index_, fetch_packet_ = 0) {
    const Answer& answer = answers_[fetch_index_];
    if (!answer.due || !answer.on_gpu) continue;
    fetch_packet_ = std::max(fetch_packet_, answer.sent);
    for (; fetch_packet_ != answer.part.packets; ++fetch_packet_) {
      Pieces pieces;
      if (!resolve(answer, fetch_packet_, pieces) || !prefetch_.begin(pieces)) return;
    }
  }
}

/// The duplicate may be the network's, of a read that completed before its region was rightly
/// deregistered. The peer ignores a NAK for that, so the queue pair lives on.
void Answers::refuse_repeat(Turn& turn, Answer& answer) {
  ++context_.counters.access_errors;
  wire::Headers nak{.syndrome = wire::Syndrome::nak(wire::NakCode::remote_access_error),
                    .psn = answer.part.psn + answer.sent,
                    .message_number = answer.message_number};
  turn.send_control(answer.rail, nak);
  settle(answer);
  restart_prefetch();
  prefetch();
}

bool Answers::transmit(Turn& turn) {
  if (next_ == released_) return true;
  prefetch();
  while (next_ != released_ && !turn.over()) {
    Answer& answer = answers_[next_];
    wire::Headers headers{.opcode = wire::Opcode::atomic_acknowledge,
                          .psn = answer.part.psn + answer.sent,
                          .message_number = answer.message_number,
                          .operand = answer.old_value};
    const bool last = answer.sent + 1 == answer.part.packets;
    Pieces pieces;
    if (answer.is_read) {
      headers.opcode = wire::read_response_opcode(answer.sent == 0, last);
      if (!resolve(answer, answer.sent, pieces)) {
        if (!answer.answered) return false;
        refuse_repeat(turn, answer);
        continue;
      }
    }
    if (!turn.admit(answer.rail)) break;
    if (!answer.on_gpu) {
      // Rule: the application may be changing these bytes, so the ICRC is taken over a copy.
      pieces.send(turn, headers, wire::PacketSink::Payload::fleeting);
    } else if (prefetch_.ready()) {
      turn.send(headers, prefetch_.take());
    } else {
      break;
    }
    ++answer.sent;
    if (last) settle(answer);
  }
  return true;
}

std::optional<wire::Psn> Answers::waiting() const {
  if (next_ == released_) return std::nullopt;
  return answers_[next_].part.psn + answers_[next_].sent;
}

void Answers::clear() {
  while (next_ != released_) settle(answers_[next_]);
  restart_prefetch();
}

}  // namespace wv::transport
