#include "transport/requester.hpp"

#include <algorithm>
#include <utility>

namespace wv::transport {
namespace {

/// A long read goes as several requests, because its responses have no window of their own.
constexpr std::uint32_t kPacketsPerRead = 60;
/// A response's first and last packets are longer than those between, so each ends a batch. Reads
/// of up to so many packets go in pairs, which have none between, if the peer takes that many
/// requests.
constexpr std::uint32_t kLongestPairedRead = 8;
/// An acknowledgement costs the responder a system call. This is four batches of 4 KiB packets.
constexpr std::uint32_t kPacketsPerAck = 60;
constexpr std::uint32_t kShortPacketsPerAck = 128;
/// What one rail takes before the next has its turn: a batch.
constexpr std::uint32_t kBytesPerRun = 15 * 4096;

}  // namespace

std::uint32_t Requester::payload_size(const Work& work, Position position) const {
  if (work.cars != nullptr) return work.size;
  const std::uint64_t offset = (position - work.first) * context_.mtu();
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(context_.mtu(), work.size - offset));
}

std::uint32_t Requester::packets_per_ack(std::uint32_t payload) const {
  const std::uint32_t window = context_.rails[rail_].window.size();
  return std::min(payload > 1024 ? kPacketsPerAck : kShortPacketsPerAck, window / 2);
}

std::uint32_t Requester::packets_per_read(const Work& work) const {
  const bool paired = work.packets <= kLongestPairedRead && context_.send.max_reads == kMaxReads;
  // Where responses are repaired, a loss repeats the rest of its request.
  const std::uint32_t most = paired ? 2 : kPacketsPerRead / (context_.selective() ? 4 : 1);
  return std::clamp(context_.send.window / 4, 1U, most);
}

// The cuts are fixed, so that a repeated request always lies within the one that it repeats.
Position Requester::request_start(const Work& work, Position position) const {
  if (!work.awaits_data()) return position;
  return position - (position - work.first) % packets_per_read(work);
}

Position Requester::request_end(const Work& work, Position position) const {
  if (!work.awaits_data()) return position + 1;
  return std::min(work.end(), request_start(work, position) + packets_per_read(work));
}

bool Requester::has_work() const {
  if (next_.index == queue_.tail()) return false;
  const Work& work = queue_[next_.index];
  return work.error == Status::ok && queue_.head() >= work.after;
}

bool Requester::ready(Position acknowledged, Position limit) const {
  if (!has_work()) return false;
  const Work& work = queue_[next_.index];
  const bool in_flight = next_.position != acknowledged;
  if (in_flight && request_end(work, next_.position) > limit) return false;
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
    if (work.fetches && !fetch(prefetch_, work, fetch_.position)) return;
    fetch_.position = work.fetches ? fetch_.position + 1 : work.end();
    if (fetch_.position == work.end()) ++fetch_.index;
  }
}

/// False if there is no room now, or if the request has failed.
bool Requester::fetch(Prefetch& into, Work& work, Position position) {
  Pieces pieces;
  if (!resolve(pieces, work, position) || !into.begin(pieces)) return false;
  // A late acknowledgement must not hand the source back while a repeated fetch reads it.
  work.job = context_.jobs.last_posted();
  return true;
}

/// Rule: the key is checked for every packet, since the region may have gone.
bool Requester::resolve(Pieces& pieces, Work& work, Position position) const {
  if (work.cars != nullptr) {
    const auto payload = reinterpret_cast<std::uint64_t>(work.cars[position - work.first].payload);
    pieces.add({memory::Reach::host, payload}, work.size);
    return true;
  }
  const bool found =
      pieces.resolve(context_, work.request.local, (position - work.first) * context_.mtu(),
                     payload_size(work, position), Access::none);
  if (!found) work.error = Status::local_access_error;
  return found;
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

void Requester::transmit(Turn& turn, Position acknowledged) {
  if (scoreboard_.active()) [[unlikely]]
    return send_on_rails(turn, acknowledged);
  const Position limit = acknowledged + context_.rails[0].window.size();
  // Fetching for a sink that takes nothing would only tie up staging buffers.
  if (!has_work() || !turn.admit(0)) return;
  prefetch(limit);
  run_end_ = ~Position{0};
  send_run(turn, acknowledged, limit);
}

std::uint32_t Requester::room_on(std::uint32_t rail) const {
  const Rail& state = context_.rails[rail];
  const std::uint32_t window = state.suspended ? 0 : state.window.size();
  return window - std::min(window, scoreboard_.flying(rail));
}

/// The least busy rail that takes so many packets now. A faster one thus carries more.
std::optional<std::uint32_t> Requester::choose_rail(Turn& turn, std::uint32_t packets) const {
  const Rails& rails = context_.rails;
  const auto load = [&](std::uint32_t rail) {
    return std::pair(rails[rail].unanswered_tests, scoreboard_.flying(rail));
  };
  for (RailSet tried = rails.suspended();;) {
    std::optional<std::uint32_t> best;
    for (std::uint32_t step = 0; step < rails.count(); ++step) {
      const std::uint32_t rail = (context_.receive.network.first_rail + step) % rails.count();
      const bool fits = room_on(rail) >= packets || scoreboard_.flying(rail) == 0;
      if ((tried >> rail & 1) == 0 && fits && (!best || load(rail) < load(*best))) best = rail;
    }
    if (!best || turn.admit(*best)) return best;
    tried |= 1U << *best;
  }
}

void Requester::send_on_rails(Turn& turn, Position acknowledged) {
  const Rails& rails = context_.rails;
  if (rails.several()) send_tests(turn, acknowledged);
  if (!send_repairs(turn, acknowledged)) return;
  // The peer holds no packet that is further ahead.
  const Position furthest = acknowledged + kMaxWindow;
  for (bool fetched = false; !turn.over() && has_work();) {
    const Position before = next();
    const auto packets =
        static_cast<std::uint32_t>(request_end(queue_[next_.index], before) - before);
    if (before >= run_end_ || room_on(rail_) < packets || !turn.admit(rail_)) {
      const std::optional<std::uint32_t> rail = choose_rail(turn, packets);
      if (!rail) return;
      rail_ = *rail;
      run_end_ = rails.several() ? before + std::min(kBytesPerRun / context_.mtu(), kPacketsPerAck)
                                 : ~Position{0};
    }
    if (!std::exchange(fetched, true)) {
      Position room = 0;
      for (std::uint32_t rail = 0; rail < rails.count(); ++rail) room += room_on(rail);
      prefetch(std::min(before + room, furthest));
    }
    send_run(turn, acknowledged, std::min(before + std::max(room_on(rail_), packets), furthest));
    if (next() == before) return;
  }
}

void Requester::send_run(Turn& turn, Position acknowledged, Position limit) {
  while (!turn.over() && next() < run_end_ && ready(acknowledged, limit) && turn.admit(rail_)) {
    Work& work = queue_[next_.index];
    warm_ahead();
    if (!work.awaits_data()) {
      if (!send_train(turn, limit)) send_data(turn, work, acknowledged, limit);
      continue;
    }
    const Position position = next();
    send_query(turn, work, position);
    advance(work, request_end(work, position));
    ++reads_in_flight_;
    on_ack_request(position, turn.now());
  }
}

void Requester::advance(const Work& work, Position to) {
  const bool repeated = next_.position < sent_;
  if (repeated) ++context_.counters.retransmitted_packets;
  if (scoreboard_.active()) [[unlikely]] {
    for (Position position = next_.position; position != to; ++position) {
      scoreboard_.on_sent(position, rail_, work.awaits_data(), repeated);
    }
  }
  next_.position = to;
  sent_ = std::max(sent_, to);
  if (to == work.end()) ++next_.index;
}

void Requester::on_ack_request(Position position, Time now) {
  requested_ = next();
  if (position >= fresh_) context_.rails[rail_].time(position, now);
}

void Requester::send_data(Turn& turn, Work& work, Position acknowledged, Position limit) {
  const Position position = next();
  Pieces pieces;
  if (!resolve(pieces, work, position)) return;
  const std::span<const std::byte> fetched =
      work.fetches ? prefetch_.take() : std::span<const std::byte>();
  advance(work, position + 1);

  // A sender that is held back asks about once in a round trip, and so never looks silent.
  const bool held_back = (requested_ <= acknowledged || context_.rails.several()) &&
                         !turn.admits_more_after(payload_size(work, position));
  const bool ack_request = next() - requested_ >= packets_per_ack(payload_size(work, position)) ||
                           next() == run_end_ || held_back ||
                           (work.awaited && next() == work.end()) || !ready(acknowledged, limit);
  if (ack_request) on_ack_request(position, turn.now());
  send_packet(turn, work, position, ack_request, pieces, fetched);
}

void Requester::send_packet(Turn& turn, const Work& work, Position position, bool ack_request,
                            const Pieces& pieces, std::span<const std::byte> fetched) const {
  const SendRequest& request = work.request;
  const bool is_write = request.verb == Verb::write;
  const bool split = request.split && is_write && !request.has_immediate;
  wire::Headers headers{
      .opcode = wire::data_opcode(is_write ? wire::Family::write : wire::Family::send,
                                  split || position == work.first,
                                  split || position + 1 == work.end(), request.has_immediate),
      .ack_request = ack_request,
      .psn = context_.send.first_psn + position,
      .address = request.remote_address + (position - work.first) * context_.mtu(),
      .key = request.remote_key,
      .length = split ? payload_size(work, position) : work.size,
      .immediate = request.immediate};
  if (work.cars != nullptr) headers.address = work.cars[position - work.first].address;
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

void Requester::send_query(Turn& turn, const Work& work, Position position) const {
  const SendRequest& request = work.request;
  const Position end = request_end(work, position);
  const std::uint64_t offset = (position - work.first) * context_.mtu();
  const std::uint64_t stop =
      std::min<std::uint64_t>((end - work.first) * context_.mtu(), work.size);
  wire::Headers headers{.opcode = wire::Opcode::read_request,
                        .ack_request = true,
                        .psn = context_.send.first_psn + position,
                        .address = request.remote_address + offset,
                        .key = request.remote_key,
                        .length = static_cast<std::uint32_t>(stop - offset),
                        .operand = request.operand,
                        .compare = request.compare};
  if (request.verb == Verb::fetch_add) headers.opcode = wire::Opcode::fetch_add;
  if (request.verb == Verb::compare_swap) headers.opcode = wire::Opcode::compare_swap;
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
  requested_ = run_end_ = cursor.position;
  fresh_ = sent_;
  for (Rail& rail : context_.rails) rail.timed = Rail::kUntimed;
  repairs_.clear();
  repair_prefetch_.clear();
  prepared_ = 0;
  if (context_.rails.several()) return scoreboard_.activate(cursor.position);
  scoreboard_.deactivate();
}

void Requester::on_response(const Work& work, Position position) {
  // A response to a request from before the last seek is no longer counted as in flight.
  if (position < next_.position && position + 1 == request_end(work, position)) --reads_in_flight_;
}

}  // namespace wv::transport
