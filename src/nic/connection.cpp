#include "nic/connection.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.hpp"

namespace wv::nic {
namespace {

using transport::State;

constexpr std::uint32_t kSendRequests = 2048;
constexpr std::uint8_t kShortestTimeout = 10;  // 4.2 ms, which outlasts most scheduling delays.

/// As many packets as the receiving socket holds, but no more bytes than keep a lane busy.
std::uint32_t window_for(std::uint64_t receive_buffer, std::uint32_t mtu) {
  constexpr std::uint64_t kSocketOverhead = 1280;  // What the kernel charges on top of a packet.
  const std::uint64_t enough = std::min((2U << 20) / mtu, 1024U);
  return static_cast<std::uint32_t>(
      std::clamp<std::uint64_t>(receive_buffer / (mtu + kSocketOverhead), 4, enough));
}

bool has_unfinished(const WorkList& list) {
  return list.completed != list.posted.load(std::memory_order_acquire);
}

}  // namespace

Connection::Connection(const LaneResources& lane, const Identity& identity,
                       const QueueOptions& options)
    : Endpoint(identity.number),
      lane_(lane),
      identity_(identity),
      options_(options),
      completions_(kSendRequests + 2 * options.receive_depth),
      queue_pair_({kSendRequests, 2 * options.receive_depth}, lane.regions, lane.jobs, completions_,
                  completions_),
      prober_(lane.link, identity),
      host_(options, host_status_),
      host_results_(detail::result_count(options.receive_depth)) {
  queue_pair_.initialize({.domain = options.domain});
}

Duration Connection::timeout() const { return timeout_of(options_, lane_.settings); }

Duration Connection::peer_timeout() const { return peer_timeout_of(options_, lane_.settings); }

Duration Connection::keepalive_period() const {
  return std::min<Duration>(peer_timeout() / 8, std::chrono::seconds(1));
}

const detail::ReceiveResult& Connection::host_result(std::uint64_t ticket) const {
  return host_results_[detail::result_index(ticket, options_.receive_depth)];
}

void Connection::establish(const link::Route& route, const Address& peer, std::uint32_t mtu,
                           Duration round_trip) {
  route_ = route;
  peer_is_warpverbs_ = peer.is_warpverbs();
  mtu_ = mtu;
  // Read responses fill this end's socket. A foreign peer is taken to have Linux's stock buffer.
  const std::uint64_t theirs = peer_is_warpverbs_ ? peer.extension().receive_buffer : 212'992;
  window_ = window_for(std::min(theirs, lane_.link.receive_buffer()), mtu);
  std::uint8_t timeout_code = kShortestTimeout;
  while (timeout_code < 18 && transport::timeout_duration(timeout_code) < 3 * round_trip) {
    ++timeout_code;
  }
  // Our own peers retry until a deadline, so they can be asked back sooner than those that count.
  queue_pair_.ready_to_receive({.peer_queue = peer.roce().queue_number,
                                .first_psn = wire::Psn(peer.roce().first_psn),
                                .mtu = mtu,
                                .max_reads = transport::kMaxReads,
                                .rnr_timer = static_cast<std::uint8_t>(peer_is_warpverbs_ ? 4 : 12),
                                .longest_rnr_timer = 18});
  queue_pair_.ready_to_send({.first_psn = wire::Psn(identity_.first_psn),
                             .timeout = timeout_code,
                             .max_reads = std::min(peer.roce().max_reads, transport::kMaxReads),
                             .window = window_,
                             .patience = transport::Patience{peer_timeout(), timeout()}});
  prober_.finish();
  last_heard_ = std::chrono::steady_clock::now();
}

void Connection::attach(const KernelPort& port) {
  kernel_ = std::make_unique<KernelSource>(options_, port);
  if (failure_seen_) kernel_->close();
}

void Connection::receive(const link::Arrival& arrival, Time now) {
  const wire::Family family = wire::traits(arrival.packet.headers.opcode).family;
  if (family == wire::Family::datagram && !failure_seen_ && prober_.receive(arrival)) return;
  // Believing only the identifications that our own peers use leaves 26 check bits, not 16.
  if (!arrival.intact || (peer_is_warpverbs_ && arrival.ip_id >= link::kMaxBatchPackets)) {
    ++lane_.counters.icrc_errors;
  } else if (mtu_ == 0 || family == wire::Family::datagram ||
             family == wire::Family::other_service) {
    ++lane_.counters.unknown_queue_packets;
  } else if (arrival.source.ip != route_.peer().ip) {
    ++lane_.counters.stranger_packets;
  } else {
    last_heard_ = now;
    queue_pair_.receive(arrival.packet, now);
  }
}

KernelSource* Connection::accept(const SlotRing::Slot& slot) {
  const detail::Descriptor& descriptor = slot.descriptor;
  if (!kernel_) return nullptr;
  if (descriptor.kind == detail::DescriptorKind::gate) {
    check_kernels();  // A batch that was misfilled must not run.
    return nullptr;
  }
  Posted* entry = kernel_->accept(descriptor);
  if (entry == nullptr || descriptor.carriage == detail::Carriage::reference) return nullptr;
  // The kernel has read the bytes itself, but a wrong key is an error however short the message.
  if (!descriptor.is_inline && descriptor.size != 0 &&
      lane_.regions.check(descriptor.local_key, options_.domain, descriptor.local_address,
                          descriptor.size, Access::none) == memory::Reach::denied) {
    entry->assign(detail::refusal(Status::local_access_error));
    return nullptr;
  }
  if (descriptor.carriage == detail::Carriage::embedded) {
    entry->embed(slot.payload);
    return nullptr;
  }
  entry->point_at(slot.payload);
  return kernel_.get();
}

bool Connection::check_kernels() {
  if (!kernel_ || failure_seen_) return false;
  if (const Status status = kernel_->abandoned(); status != Status::ok) {
    fail(status);
    return true;
  }
  if (!kernel_->was_waiting()) return false;
  somebody_waits_.store(true, std::memory_order_relaxed);
  return true;
}

bool Connection::note_waiting(Time now) {
  if (now < next_ring_.load(std::memory_order_relaxed)) return false;
  next_ring_.store(now + keepalive_period(), std::memory_order_relaxed);
  somebody_waits_.store(true, std::memory_order_relaxed);
  return true;
}

/// An endpoint that only waits finds a dead peer by an empty write. A queue that nobody waits on
/// stays silent, so it costs nothing, and survives a peer that is stopped in a debugger.
void Connection::check_peer(Time now) {
  somebody_waits_.store(false, std::memory_order_relaxed);
  if (queue_pair_.state() != State::ready_to_send || queue_pair_.send_room() != kSendRequests ||
      now - last_heard_ < keepalive_period()) {
    return;
  }
  queue_pair_.post_send({.id = request_id(Origin::keepalive, 0)});
}

bool Connection::advance(Time now) {
  // Whoever goes first may take all the room, so it goes second next time.
  bool submitted = false;
  const Origin second = first_ == Origin::host ? Origin::kernel : Origin::host;
  for (const Origin origin : {first_, second}) {
    if (origin == Origin::kernel && !kernel_) continue;
    if (!submitter_.submit(origin == Origin::host ? host_ : kernel_->work(), origin)) continue;
    if (origin != second) first_ = second;
    submitted = true;
  }
  if (somebody_waits_.load(std::memory_order_relaxed)) check_peer(now);
  return queue_pair_.transmit(*this, now) != 0 || submitted;
}

void Connection::take(const transport::Completion& completion) {
  const Origin origin = origin_of(completion.id);
  if (completion.status != Status::ok || origin == Origin::keepalive) return;
  WorkSource& source = origin == Origin::host ? host_ : kernel_->work();
  const std::uint64_t completed = completed_by(completion.id);
  (completion.is_receive ? source.receives : source.sends).completed = completed;
  if (!completion.is_receive) return;

  using detail::ReceiveResult;
  const ReceiveResult result{detail::join(completion.size, completion.immediate),
                             (completion.has_immediate ? ReceiveResult::kHasImmediate : 0) |
                                 (completion.was_write ? ReceiveResult::kWasWrite : 0)};
  if (origin == Origin::kernel) {
    source.receives.entries[completed - 1].result = result;
  } else {
    ReceiveResult& to = host_results_[detail::result_index(completed, options_.receive_depth)];
    detail::publish(&to.size_and_immediate, result.size_and_immediate);
    detail::publish(&to.flags, result.flags);
  }
}

bool Connection::report_to(WorkSource& source) {
  const auto update = [](detail::Word& word, detail::Word value) {
    const bool changes = detail::peek(&word) != value;
    if (changes) detail::publish(&word, value);
    return changes;
  };
  // The failure goes last, so whoever sees it also sees all that completed before it.
  const bool received = update(source.status.receives_completed, source.receives.completed);
  if (source.sends.taken != source.sends.completed) {
    update(source.status.progress, queue_pair_.progress());
  }
  return update(source.status.completed,
                detail::completion_word(source.sends.completed, queue_pair_.failure())) ||
         received;
}

bool Connection::report() {
  for (transport::Completion completion; completions_.poll(completion);) take(completion);
  if (queue_pair_.state() == State::error && !failure_seen_) on_failure();
  bool news = report_to(host_);
  if (kernel_) {
    kernel_->deliver_results(lane_.jobs);
    news |= report_to(kernel_->work());
  }
  return news;
}

void Connection::on_failure() {
  failure_seen_ = true;
  if (kernel_) kernel_->close();
  const Status cause = queue_pair_.failure();
  if (cause == Status::closed) return;
  const QueueInfo queue = info();
  base::log(lane_.settings.log, LogLevel::warning,
            fmt::format("queue {:#x}{}{}{}{} failed with {}: {}", queue.number,
                        queue.name.empty() ? "" : " ", queue.name, queue.peer.empty() ? "" : " to ",
                        queue.peer, to_string(cause), describe(cause)));
}

bool Connection::has_unfinished_sends() const {
  return !failure_seen_ &&
         (has_unfinished(host_.sends) || (kernel_ && has_unfinished(kernel_->work().sends)));
}

bool Connection::idle() const {
  return queue_pair_.idle() && !has_unfinished_sends() &&
         !(kernel_ && kernel_->has_results_to_deliver());
}

QueueInfo Connection::info() const {
  return {.name = options_.name,
          .number = identity_.number,
          .path_reason = {},
          .peer = mtu_ == 0 ? "" : route_.peer().to_string(),
          .mtu = mtu_,
          .lane = identity_.number & link::kLaneMask,
          .window = window_};
}

}  // namespace wv::nic
