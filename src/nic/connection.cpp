#include "nic/connection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "base/log.hpp"
#include "nic/network.hpp"

namespace wv::nic {
namespace {

using transport::State;

constexpr std::uint32_t kSendRequests = 2048;
constexpr std::uint8_t kShortestTimeout = 10;  // 4.2 ms, which outlasts most scheduling delays.

}  // namespace

Connection::Connection(const LaneResources& lane, const Identity& identity,
                       const QueueOptions& options)
    : QueueEnd(lane.settings, lane.regions, lane.jobs, identity.number, options),
      lane_(lane),
      identity_(identity),
      completions_(kSendRequests + kWorkSources * options.receive_depth),
      queue_pair_({kSendRequests, kWorkSources * options.receive_depth}, lane.regions, lane.jobs,
                  completions_, completions_),
      prober_(lane.rails, identity, lane.settings.recovery) {
  queue_pair_.initialize({.domain = options.domain});
}

Connection::~Connection() {
  if (local_.outlet) --lane_.local.queues;
}

void Connection::establish(const Address& peer, Way way) {
  const std::uint32_t mtu = way.mtu;
  routes_ = std::move(way.routes);
  selective_ = way.selective;
  peer_is_warpverbs_ = peer.is_warpverbs();
  mtu_ = mtu;
  // Read responses fill this end's socket. A foreign peer is taken to have Linux's stock buffer.
  const std::uint64_t theirs =
      peer_is_warpverbs_ ? peer.extension().receive_buffer : kStockReceiveBuffer;
  window_ = window_for(std::min(theirs, lane_.link.receive_buffer()), mtu);
  local_ = std::move(way.local);
  if (local_.outlet) {
    ++lane_.local.queues;
    window_ = window_for(link::kRingBytes, mtu);
  }
  std::uint8_t timeout_code = kShortestTimeout;
  while (timeout_code < 18 && transport::timeout_duration(timeout_code) < 3 * way.round_trip) {
    ++timeout_code;
  }
  transport::Network network =
      local_.outlet ? transport::Network() : standard_network(lane_.settings);
  network.rails = static_cast<std::uint32_t>(routes_.size());
  network.first_rail = way.first_rail;
  if (selective_) network.pool = &lane_.early_packets;
  // Our own peers retry until a deadline, so they can be asked back sooner than those that count.
  queue_pair_.ready_to_receive({.peer_queue = peer.roce().queue_number,
                                .first_psn = wire::Psn(peer.roce().first_psn),
                                .mtu = mtu,
                                .max_reads = transport::kMaxReads,
                                .rnr_timer = static_cast<std::uint8_t>(peer_is_warpverbs_ ? 4 : 12),
                                .longest_rnr_timer = 18,
                                .network = std::move(network)});
  queue_pair_.ready_to_send({.first_psn = wire::Psn(identity_.first_psn),
                             .timeout = timeout_code,
                             .max_reads = std::min(peer.roce().max_reads, transport::kMaxReads),
                             .window = window_,
                             .patience = transport::Patience{peer_timeout(), timeout()}});
  prober_.finish();
  last_heard_ = std::chrono::steady_clock::now();
}

/// Believing only the identifications that our own peers use leaves 26 check bits, not 16.
bool Connection::is_believed(const link::Arrival& arrival) const {
  return arrival.intact && (!peer_is_warpverbs_ || arrival.ip_id < link::kMaxBatchPackets);
}

bool Connection::is_from_peer(const link::Arrival& arrival) const {
  return arrival.rail < routes_.size() && arrival.source.ip == routes_[arrival.rail].peer().ip;
}

std::uint32_t Connection::receive_train(const link::Arrival& first, Time now) {
  if (!is_believed(first) || !is_from_peer(first)) return 0;
  last_heard_ = now;
  return queue_pair_.receive_train(first.packet, first.train, {first.rail, first.marked});
}

void Connection::receive(const link::Arrival& arrival, Time now) {
  const wire::Family family = wire::traits(arrival.packet.headers.opcode).family;
  if (family == wire::Family::datagram && !failure_seen() && prober_.receive(arrival)) return;
  if (!is_believed(arrival)) {
    ++lane_.counters.icrc_errors;
  } else if (mtu_ == 0 ||
             (wire::service_of(arrival.packet.headers.opcode) != wire::Service::reliable &&
              family != wire::Family::notification)) {
    ++lane_.counters.unknown_queue_packets;
  } else if (!is_from_peer(arrival)) {
    ++lane_.counters.stranger_packets;
  } else {
    last_heard_ = now;
    queue_pair_.receive(arrival.packet, now, {arrival.rail, arrival.marked});
  }
}

bool Connection::send_locally(const wire::Headers& headers, std::span<const std::byte> payload) {
  const bool sent = local_.outlet->ring.send(headers, payload);
  ++(sent ? lane_.counters.packets_sent : lane_.counters.send_errors);
  return true;  // A ring has no batches, so any place is good for a pause.
}

std::uint32_t Connection::room(std::uint32_t /*rail*/) {
  if (!local_.outlet) return std::numeric_limits<std::uint32_t>::max();
  const std::uint32_t packets = local_.outlet->ring.room(turn_);
  if (packets == 0) {
    lane_.local.found_full = true;
    ask_for_room_ = local_.outlet->ring.patience_ends();
  }
  return packets;
}

bool Connection::holds_packets() {
  if (local_.outlet) {  // A packet or its answer that still lies in a ring is not lost.
    return local_.outlet->ring.has_unread() ||
           std::ranges::any_of(lane_.local.inlets, &link::RingReader::has_packets);
  }
  if (std::exchange(marks_since_, last_heard_) != last_heard_) pause_marks_ = {};
  bool paused = false;
  for (std::uint32_t rail = 0; rail < routes_.size(); ++rail) {
    // What waits for a rail that is out of use holds nothing up.
    if ((queue_pair_.suspended_rails() >> rail & 1) != 0) continue;
    paused |= lane_.rails[rail].is_paused(routes_[rail], pause_marks_.at(rail));
  }
  return paused;
}

/// An endpoint that only waits finds a dead peer by an empty write. A queue that nobody waits on
/// stays silent, so it costs nothing, and survives a peer that is stopped in a debugger.
void Connection::check_peer(Time now) {
  if (queue_pair_.state() != State::ready_to_send || queue_pair_.send_room() != kSendRequests ||
      now - last_heard_ < keepalive_period()) {
    return;
  }
  queue_pair_.post_send({.id = request_id(Origin::keepalive, 0)});
}

bool Connection::advance(Time now) {
  const bool submitted = submit(submitter_);
  if (somebody_waits()) check_peer(now);
  turn_ = now;
  ask_for_room_ = kNever;
  const bool sent = queue_pair_.transmit(*this, now) != 0;
  if (local_.outlet) local_.outlet->ring.flush();
  return sent || submitted;
}

bool Connection::report() {
  if (queue_pair_.counters().rail_failures != rail_failures_logged_) [[unlikely]]
    log_lost_rails();
  return publish(completions_, queue_pair_.failure());
}

void Connection::log_lost_rails() {
  rail_failures_logged_ = queue_pair_.counters().rail_failures;
  for (std::uint32_t rail = 0; rail < routes_.size(); ++rail) {
    const link::Route& route = routes_[rail];
    // Many queues share a rail, and one line is enough.
    if ((queue_pair_.suspended_rails() >> rail & 1) == 0 || !lane_.rails.may_warn(rail, turn_))
      continue;
    base::log(
        lane_.settings.log, LogLevel::warning,
        fmt::format(
            "rail {}, from {} to {}, does not carry packets of {} bytes both ways. Queues use "
            "the others until it does; check its link, route, MTU and firewall",
            rail, route.source().ip.to_string(), route.peer().to_string(), mtu_));
  }
}

bool Connection::idle() const {
  return queue_pair_.idle() && !has_unfinished_sends() && !has_results_to_deliver();
}

QueueInfo Connection::info() const {
  return {.name = options().name,
          .number = identity_.number,
          .path = local_.outlet ? wv::Path::local : wv::Path::roce,
          .path_reason = local_.reason,
          .peer = mtu_ == 0 ? "" : routes_[0].peer().to_string(),
          .mtu = mtu_,
          .lane = link::lane_of(identity_.number),
          .window = window_,
          .rails = std::max(static_cast<std::uint32_t>(routes_.size()), 1U),
          .recovery = selective_ ? Recovery::selective : Recovery::go_back_n};
}

}  // namespace wv::nic
