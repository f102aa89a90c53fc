#include "verbs/connection.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace wv::verbs {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kStagedRequests = 1024;
constexpr std::uint32_t kStagedWindow = 256;
/// The tunnel loses nothing, so this only has a stalled peer say that it is alive.
constexpr std::uint8_t kStagedTimeout = 14;  // 67 ms.
/// How long closing waits for the device to deliver to a peer that may have closed first.
constexpr Duration kLastWord = 250ms;

std::uint32_t receives_of(const QueueOptions& options) {
  return nic::kWorkSources * options.receive_depth;
}

Site seated(Site site, const Completions::Seat& seat) {
  site.completions = seat.queue();
  return site;
}

}  // namespace

Connection::Connection(const Settings& settings, const Regions& regions, memory::JobQueue& jobs,
                       Completions& completions, const Site& site, const QueueOptions& options)
    : QueueEnd(settings, regions.table(), jobs, site.connection, options),
      jobs_(jobs),
      seat_(completions, *this),
      site_(seated(site, seat_)),
      completions_(Outbox::kCapacity + receives_of(options)),
      staged_sends_(2 * kStagedRequests),
      staged_receives_(receives_of(options)),
      software_({kStagedRequests, receives_of(options)}, regions.table(), jobs, staged_sends_,
                staged_receives_),
      native_(site_, Poster::kDepth, std::min(receives_of(options), Inbox::kMostPosted),
              site.device.max_segments()),
      tunnel_(site_, regions),
      loopback_(site_, regions, options.domain, jobs),
      inbox_(parts(regions), receives_of(options), staged_receives_),
      outbox_(parts(regions), staged_sends_) {
  software_.initialize({.domain = options.domain});
}

Connection::~Connection() { close(); }

Parts Connection::parts(const Regions& regions) {
  return {regions, jobs_, options().domain, native_, tunnel_, loopback_, software_, completions_};
}

Address Connection::address(std::uint32_t mtu) const {
  const Device& device = site_.device;
  const Pinned& notes = loopback_.notes();
  return {{.ip = device.port().gid.to_string(),
           .queue_number = native_.number(),
           .first_psn = site_.first_psn,
           .mtu = mtu,
           .max_reads = device.max_reads(),
           .lid = device.port().lid},
          {.token = number(),
           .verbs = {.tunnel_queue = tunnel_.channel().number(),
                     .notes_key = notes.region().rkey,
                     .notes_address = notes.segment(0, 0).addr,
                     .has_atomics = device.has_atomics()}}};
}

void Connection::connect_channels(const Address& peer, std::uint32_t mtu) {
  RoceEndpoint end = peer.roce();
  end.mtu = mtu;
  native_.connect(end, peer_timeout());
  if (peer.is_warpverbs()) {
    end.queue_number = peer.extension().verbs.tunnel_queue;
    tunnel_.channel().connect(end, peer_timeout());
  }
  end = address(mtu).roce();
  end.queue_number = loopback_.channel().number();
  loopback_.channel().connect(end, peer_timeout());
}

void Connection::establish(const Address& peer, std::uint32_t mtu) {
  const RoceEndpoint& end = peer.roce();
  software_.ready_to_receive({.mtu = wire::kMaxMtu,
                              .max_reads = transport::kMaxReads,
                              .rnr_timer = 4,
                              .longest_rnr_timer = 18});
  software_.ready_to_send({.timeout = kStagedTimeout,
                           .max_reads = transport::kMaxReads,
                           .window = kStagedWindow,
                           .patience = transport::Patience{peer_timeout(), timeout()}});
  outbox_.start(peer, timeout());
  peer_ = end.lid == 0 ? end.ip : fmt::format("LID {} ({})", end.lid, end.ip);
  peer_is_ours_ = peer.is_warpverbs();
  mtu_ = mtu;
  last_heard_ = std::chrono::steady_clock::now();
}

transport::State Connection::state() const {
  if (failure_ != Status::ok) return transport::State::error;
  return peer_.empty() ? transport::State::initialized : transport::State::ready_to_send;
}

Status Connection::post_send(const transport::SendRequest& request) {
  if (peer_.empty()) return Status::not_connected;
  outbox_.post(request);
  return Status::ok;
}

void Connection::on_completion(const ibv_wc& completion, Time now) {
  const Work work = work_of(completion.wr_id);
  const bool succeeded = completion.status == IBV_WC_SUCCESS;
  if (succeeded && work != Work::loopback) {
    last_heard_ = now;
    if (outbox_.poster().busy()) ++signs_of_life_;
  }
  if (work == Work::request) return outbox_.poster().on_completion(completion);
  if (work == Work::receive) return inbox_.on_completion(completion);
  if (work == Work::loopback) return loopback_.poster().on_completion(completion);
  if (!succeeded) {
    tunnel_failure_ = Status::peer_dead;
  } else if (work == Work::tunnel_send) {
    tunnel_.on_sent();
  } else {
    jobs_.receive_space(
        0);  // The copies that jobs read are given back from one such call to the next.
    tunnel_.on_received(completion.byte_len, [&](const wire::Packet& packet) {
      if (failure_ == Status::ok) inbox_.hand_over();
      software_.receive(packet, now);
    });
    jobs_.announce();
  }
}

/// A connection that nobody waits on stays silent, as on the roce path.
bool Connection::wants_sign_of_life(Time now) {
  const bool waits = somebody_waits() || !outbox_.empty();
  return waits && failure_ == Status::ok && now - last_heard_ >= keepalive_period();
}

bool Connection::advance_tunnel(Time now) {
  bool worked = loopback_.advance();
  const bool asks = wants_sign_of_life(now);
  if (!peer_is_ours_) {
    if (!asks || !outbox_.empty()) return worked;
    outbox_.post({.id = nic::request_id(nic::Origin::keepalive, 0)});
    return true;
  }
  Control& own = tunnel_.own();
  own.notes_applied = loopback_.notes_applied();
  own.refused_note = loopback_.refused_note() ? 1 : 0;
  if (tunnel_.has_room_for_turn()) worked |= software_.transmit(tunnel_, now) != 0;
  return tunnel_.flush(now, asks && !tunnel_.busy()) || worked;
}

bool Connection::advance(Time now) {
  if (closed_) return false;
  bool worked = submit(submitter_);
  if (failure_ == Status::ok) {
    worked |= inbox_.advance();
    worked |= outbox_.advance(now);
  }
  if (!peer_.empty()) worked |= advance_tunnel(now);
  if (failure_ == Status::ok) {
    // The software transport completes in `transmit`, and what came before a failure must be seen.
    worked |= inbox_.advance();
    worked |= outbox_.advance(now);
    if (const Status cause = find_failure(now); cause != Status::ok) {
      fail(cause);
      worked = true;
    }
  }
  if (failure_ == Status::ok) return worked;
  closes_at_ = std::min(closes_at_, now + std::min<Duration>(peer_timeout() / 2, 1s));
  if (now >= closes_at_) close();
  return worked;
}

Time Connection::silent_until() const {
  return tunnel_.busy() ? std::max(last_heard_, tunnel_.busy_since()) + peer_timeout() : kNever;
}

/// A queue pair in error flushes both its queues, in either order, and only one has the cause.
Status Connection::find_device_failure() {
  const Status sends = outbox_.failure();
  const Status receives = inbox_.failure();
  for (const Status status : {sends, receives}) {
    if (status != Status::ok && status != Status::flushed) return status;
  }
  if (sends == Status::ok && receives == Status::ok) return Status::ok;
  const bool more_to_come = (sends == Status::ok && outbox_.poster().busy()) || inbox_.busy() ||
                            inbox_.waits_for_device();
  return more_to_come ? Status::ok : Status::refused_request;
}

/// Soft-RoCE says `remote_operation_error` of a send that is too long, so the peer gets to say why.
Status Connection::explain_refusal(Time now) {
  const Status cause = tunnel_.peer().failure;
  if (cause == Status::receive_too_small) return Status::remote_invalid_request;
  explained_by_ = std::min(explained_by_, now + peer_timeout());
  return cause == Status::ok && now < explained_by_ ? Status::ok : Status::remote_operation_error;
}

Status Connection::find_failure(Time now) {
  const Status native = find_device_failure();
  if (native == Status::remote_operation_error && peer_is_ours_) return explain_refusal(now);
  if (native != Status::ok) return native;
  if (loopback_.refused_note()) return Status::refused_request;
  if (loopback_.poster().failure() != Status::ok) return Status::device_error;
  if (inbox_.busy()) return Status::ok;  // Until its flush, which cannot take for ever.
  if (software_.failure() != Status::ok) return software_.failure();
  if (tunnel_.peer().was_refused != 0) return Status::refused_request;
  if (tunnel_.broken()) return Status::device_error;
  if (!peer_.empty() && !peer_is_ours_ && inbox_.has_staged_receive()) {
    return Status::local_access_error;
  }
  return now >= silent_until() ? Status::peer_dead : tunnel_failure_;
}

void Connection::fail(Status cause) {
  if (failure_ != Status::ok) return;
  tunnel_.own().failure = failure_ = cause;
  tunnel_.own().was_refused = outbox_.was_refused_natively() ? 1 : 0;
  native_.close();
  software_.fail(cause);
  if (!peer_is_ours_ || cause == Status::peer_dead || cause == Status::closed) close();
}

void Connection::close() {
  if (std::exchange(closed_, true)) return;
  tunnel_.channel().close();
  loopback_.channel().close();
}

bool Connection::idle() const {
  if (has_results_to_deliver()) return false;
  if (failure_ != Status::ok) return closed_;
  return outbox_.empty() && !has_unfinished_sends() && !inbox_.busy() && software_.idle() &&
         !tunnel_.busy() && !tunnel_.has_news() && !loopback_.busy();
}

bool Connection::has_unfinished_work() const {
  if (closed_ || peer_.empty()) return has_unfinished_sends();
  const bool telling =
      (tunnel_.busy() || tunnel_.has_news()) &&
      std::chrono::steady_clock::now() - std::max(last_heard_, tunnel_.busy_since()) < kLastWord;
  return has_unfinished_sends() || software_.owes_peer() || loopback_.busy() || telling;
}

Time Connection::deadline() const {
  if (closed_) return kNever;
  if (failure_ != Status::ok) return closes_at_;
  if (explained_by_ != kNever) return explained_by_;
  Time next = std::min(outbox_.deadline(), silent_until());
  if (tunnel_.has_room_for_turn()) next = std::min(next, software_.deadline());
  if (peer_is_ours_ && !outbox_.empty() && !tunnel_.busy()) {
    next = std::min(next, last_heard_ + keepalive_period());
  }
  return next;
}

/// The device says nothing of a long message until it has ended, so while it has one, a live peer
/// counts as progress.
std::uint64_t Connection::progress() const {
  return outbox_.completed() + software_.progress() + signs_of_life_;
}

QueueCounters Connection::counters() const {
  QueueCounters counters = software_.counters();
  outbox_.add_to(counters);
  counters.bytes_received += inbox_.bytes();
  counters.gpu_flushes = loopback_.flushes();
  if (tunnel_.peer().was_refused != 0 || loopback_.refused_note()) ++counters.access_errors;
  return counters;
}

QueueInfo Connection::info() const {
  return {.name = options().name,
          .number = number(),
          .path = Path::verbs,
          .path_reason = {},
          .peer = peer_,
          .mtu = mtu_,
          .lane = link::lane_of(number())};
}

}  // namespace wv::verbs
