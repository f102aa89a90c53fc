#include "transport/requester.hpp"

#include <algorithm>

namespace wv::transport {
namespace {

/// A long read goes as several requests, because its responses have no window of their own.
constexpr std::uint32_t kPacketsPerRead = 60;
/// An acknowledgement costs the responder a system call. This is four batches of 4 KiB packets.
constexpr std::uint32_t kPacketsPerAck = 60;

}  // namespace

std::uint32_t Requester::payload_size(const Work& work, Position position) const {
  const std::uint64_t offset = (position - work.first) * context_.mtu();
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(context_.mtu(), work.size - offset));
}

// The cuts are fixed, so that a repeated request always lies within the one that it repeats.
Position Requester::request_end(const Work& work, Position position) const {
  if (!work.awaits_data()) return position + 1;
  const std::uint32_t packets = std::clamp(context_.send.window / 4, 1U, kPacketsPerRead);
  return std::min(work.end(), position + packets - (position - work.first) % packets);
}

bool Requester::ready(Position acknowledged, std::uint32_t window) const {
  if (next_.index == queue_.tail()) return false;
  const Work& work = queue_[next_.index];
  if (work.error != Status::ok || queue_.head() < work.after) return false;
  const bool in_flight = next_.position != acknowledged;
  if (in_flight && request_end(work, next_.position) > acknowledged + window) return false;
  if (work.awaits_data()) return reads_in_flight_ < context_.send.max_reads;
  return !work.fetches || prefetch_.ready();
}

bool Requester::waits_for_gpu() const {
  if (next_.index == queue_.tail()) return false;
  const Work& work = queue_[next_.index];
  return work.fetches && !work.held() && !prefetch_.ready();
}

void Requester::prefetch(Position limit) {
  while (fetch_.index != queue_.tail() && fetch_.position < limit) {
    Work& work = queue_[fetch_.index];
    // A fenced request may send what an earlier read has yet to bring.
    if (work.error != Status::ok || queue_.head() < work.after) return;
    if (work.fetches) {
      Pieces pieces;
      if (!pieces.resolve(context_, work.request.local,
                          (fetch_.position - work.first) * context_.mtu(),
                          payload_size(work, fetch_.position), Access::none)) {
        work.error = Status::local_access_error;
        return;
      }
      if (!prefetch_.begin(pieces)) return;
      // A late acknowledgement must not hand the source back while a repeated fetch reads it.
      work.job = context_.jobs.last_posted();
    }
    fetch_.position = work.fetches ? fetch_.position + 1 : work.end();
    if (fetch_.position == work.end()) ++fetch_.index;
  }
}

/// Requests were queued long before their turn, and the payloads between have since pushed them out
/// of the cache.
void Requester::warm_ahead() const {
  if (next_.index + 4 >= queue_.tail()) return;
  const auto* later = reinterpret_cast<const std::byte*>(&queue_[next_.index + 4]);
  for (std::size_t offset = 0; offset < sizeof(Work); offset += 64)
    __builtin_prefetch(later + offset);
  __builtin_prefetch(queue_[next_.index + 2].request.local.segments.data());
}

void Requester::transmit(Turn& turn, Position acknowledged, std::uint32_t window) {
  prefetch(acknowledged + window);
  while (!turn.over() && ready(acknowledged, window)) {
    Work& work = queue_[next_.index];
    warm_ahead();
    if (work.awaits_data()) {
      send_query(turn, work);
    } else {
      send_data(turn, work, acknowledged, window);
    }
  }
}

void Requester::advance(const Work& work, Position to) {
  if (next_.position < sent_) ++context_.counters.retransmitted_packets;
  next_.position = to;
  sent_ = std::max(sent_, to);
  if (to == work.end()) ++next_.index;
}

void Requester::send_data(Turn& turn, Work& work, Position acknowledged, std::uint32_t window) {
  const SendRequest& request = work.request;
  const Position position = next_.position;
  const std::uint64_t offset = (position - work.first) * context_.mtu();
  const std::uint32_t size = payload_size(work, position);
  Pieces pieces;
  // Rule: the key is checked for every packet, since the region may have gone.
  if (!pieces.resolve(context_, request.local, offset, size, Access::none)) {
    work.error = Status::local_access_error;
    return;
  }
  const bool is_write = request.verb == Verb::write;
  const bool split = request.split && is_write && !request.has_immediate;
  wire::Headers headers{
      .opcode = wire::data_opcode(is_write ? wire::Family::write : wire::Family::send,
                                  split || position == work.first,
                                  split || position + 1 == work.end(), request.has_immediate),
      .psn = context_.send.first_psn + position,
      .address = request.remote_address + offset,
      .key = request.remote_key,
      .length = split ? size : work.size,
      .immediate = request.immediate};
  const std::span<const std::byte> fetched =
      work.fetches ? prefetch_.take() : std::span<const std::byte>();

  advance(work, position + 1);
  headers.ack_request =
      ++unrequested_ >= std::min(kPacketsPerAck, window / 2) || !ready(acknowledged, window);
  if (headers.ack_request) unrequested_ = 0;
  if (!work.plain) [[unlikely]] {
    adapt(turn, request, headers);
  }
  if (work.fetches) {
    turn.send(headers, fetched);
  } else {
    pieces.send(turn, headers, wire::PacketSink::Payload::stable);
  }
}

/// Turns a plain packet of a reliable connection into what the request and the service call for.
void Requester::adapt(Turn& turn, const SendRequest& request, wire::Headers& headers) const {
  const wire::OpcodeTraits& traits = wire::traits(headers.opcode);
  // Rule: only a packet that completes a receive can be solicited.
  headers.solicited =
      request.solicited && traits.last && (request.verb == Verb::send || request.has_immediate);
  headers.solicited |= request.ends_in_signal;  // On a plain write the bit has no other use.
  if (request.invalidates && traits.last) {
    headers.opcode =
        traits.first ? wire::Opcode::send_only_invalidate : wire::Opcode::send_last_invalidate;
  }
  if (context_.reliable()) return;
  headers.opcode = wire::in_service(headers.opcode, context_.profile.service);
  headers.ack_request = false;
  if (context_.profile.service != Service::datagram) return;
  if ((request.remote_key & kControlledKeyBit) != 0 ||
      context_.profile.number == wire::kManagementQueue) {
    headers.key = context_.queue_key();
  }
  headers.source_queue = context_.profile.number;
  turn.aim(request.remote_address, request.remote_queue);
}

void Requester::send_query(Turn& turn, const Work& work) {
  const SendRequest& request = work.request;
  const Position end = request_end(work, next_.position);
  const std::uint64_t offset = (next_.position - work.first) * context_.mtu();
  const std::uint64_t stop =
      std::min<std::uint64_t>((end - work.first) * context_.mtu(), work.size);
  wire::Headers headers{.opcode = wire::Opcode::read_request,
                        .ack_request = true,
                        .psn = context_.send.first_psn + next_.position,
                        .address = request.remote_address + offset,
                        .key = request.remote_key,
                        .length = static_cast<std::uint32_t>(stop - offset),
                        .operand = request.operand,
                        .compare = request.compare};
  if (request.verb == Verb::fetch_add) headers.opcode = wire::Opcode::fetch_add;
  if (request.verb == Verb::compare_swap) headers.opcode = wire::Opcode::compare_swap;
  advance(work, end);
  ++reads_in_flight_;
  unrequested_ = 0;
  if (request.verb != Verb::atomic_write) return turn.send(headers);
  headers.opcode = wire::Opcode::atomic_write;
  headers.length = sizeof request.operand;
  turn.send(headers, std::as_bytes(std::span(&request.operand, 1)),
            wire::PacketSink::Payload::fleeting);
}

void Requester::seek(Cursor cursor) {
  next_ = fetch_ = cursor;
  reads_in_flight_ = 0;
  prefetch_.clear();
}

void Requester::on_response(const Work& work, Position position) {
  // A response to a request from before the last seek is no longer counted as in flight.
  if (position < next_.position && position + 1 == request_end(work, position)) --reads_in_flight_;
}

}  // namespace wv::transport
