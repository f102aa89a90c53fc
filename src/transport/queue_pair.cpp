#include "transport/queue_pair.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/fail.hpp"
#include "memory/window_table.hpp"
#include "transport/ack_delay.hpp"
#include "transport/completer.hpp"
#include "transport/requester.hpp"
#include "transport/responder.hpp"
#include "transport/retirer.hpp"

namespace wv::transport {
namespace {

constexpr Duration kStagingRetry = std::chrono::microseconds(200);

void require_at_most(const char* name, std::uint32_t value, std::uint32_t most) {
  if (value > most) base::fail("{} is {}, but can be at most {}", name, value, most);
}

void validate(const ReceiveAttributes& attributes) {
  if (!std::has_single_bit(attributes.mtu) || attributes.mtu < wire::kMinMtu ||
      attributes.mtu > wire::kMaxMtu) {
    base::fail("the MTU is {}; use 256, 512, 1024, 2048 or 4096", attributes.mtu);
  }
  require_at_most("the peer's queue number", attributes.peer_queue, wire::Psn::kMask);
  require_at_most("max_reads", attributes.max_reads, kMaxReads);
  require_at_most("rnr_timer", std::max(attributes.rnr_timer, attributes.longest_rnr_timer), 31);
  const Network& network = attributes.network;
  require_at_most("the number of rails", network.rails, network.pool != nullptr ? kMaxRails : 1);
  if (network.first_rail >= network.rails) base::fail("the first rail must be one of the rails");
}

void validate(const SendAttributes& attributes) {
  require_at_most("timeout", attributes.timeout, 31);
  require_at_most("retry_count", attributes.retry_count, 7);
  require_at_most("rnr_retry", attributes.rnr_retry, 7);
  require_at_most("max_reads", attributes.max_reads, kMaxReads);
  require_at_most("the window", attributes.window, kMaxWindow);
  if (attributes.window == 0) base::fail("the window must be at least one packet");
}

}  // namespace

struct QueuePair::Roles {
  explicit Roles(QueuePair& owner)
      : sends(owner.capacity_.sends),
        receives(owner.capacity_.receives, owner.receive_completions_,
                 owner.context_.profile.shared_receives, owner.context_.events),
        requester(owner.context_, sends),
        completer(owner.context_, sends, requester, owner.send_completions_),
        retirer(owner.context_, receives),
        responder(owner.context_, receives, retirer) {}

  SendQueue sends;
  ReceiveQueue receives;
  Requester requester;
  Completer completer;
  Retirer retirer;
  Responder responder;
  AckDelay ack_delay;
  Time resume = kNever;  ///< When something that was held back should be tried again.
  bool established = false;
  bool uses_receives = false;  ///< Its own, or the peer's.
  bool owes_drained_event = false;
};

QueuePair::QueuePair(const Capacity& capacity, const memory::RegionTable& regions,
                     memory::JobQueue& jobs, CompletionQueue& send_completions,
                     CompletionQueue& receive_completions, const Profile& profile)
    : capacity_(capacity),
      send_completions_(send_completions),
      receive_completions_(receive_completions),
      context_{regions, jobs, profile},
      roles_(std::make_unique<Roles>(*this)) {}

QueuePair::~QueuePair() {
  if (context_.profile.windows != nullptr)
    context_.profile.windows->release(context_.profile.number);
}

void QueuePair::require(State state, const char* step) const {
  if (state_ != state) {
    base::fail(
        "a queue pair cannot {} in its present state; the order is initialize, ready to receive, "
        "ready to send",
        step);
  }
}

void QueuePair::initialize(const Protection& protection) {
  require(State::reset, "be initialized");
  context_.protection = protection;
  const SharedReceiveQueue* shared = context_.profile.shared_receives;
  context_.receive_domain = shared == nullptr ? protection.domain : shared->domain();
  state_ = State::initialized;
}

void QueuePair::ready_to_receive(const ReceiveAttributes& attributes) {
  require(State::initialized, "become ready to receive");
  validate(attributes);
  context_.receive = attributes;
  context_.rails.start(attributes.network);
  roles_->responder.start();
  roles_->retirer.start();
  state_ = State::ready_to_receive;
}

void QueuePair::ready_to_send(const SendAttributes& attributes) {
  require(State::ready_to_receive, "become ready to send");
  validate(attributes);
  context_.send = attributes;
  roles_->completer.start();
  state_ = State::ready_to_send;
}

void QueuePair::adjust(const Adjustment& adjustment) {
  if ((adjustment.timeout || adjustment.retry_count || adjustment.rnr_retry ||
       adjustment.max_reads) &&
      !drained()) {
    base::fail("timeouts, retry counts and max_reads change only while the send queue is drained");
  }
  ReceiveAttributes receive = context_.receive;
  receive.rnr_timer = adjustment.rnr_timer.value_or(receive.rnr_timer);
  receive.max_reads = adjustment.max_peer_reads.value_or(receive.max_reads);
  validate(receive);
  SendAttributes send = context_.send;
  send.timeout = adjustment.timeout.value_or(send.timeout);
  send.retry_count = adjustment.retry_count.value_or(send.retry_count);
  send.rnr_retry = adjustment.rnr_retry.value_or(send.rnr_retry);
  send.max_reads = adjustment.max_reads.value_or(send.max_reads);
  validate(send);
  context_.receive = receive;
  context_.send = send;
  Protection& protection = context_.protection;
  protection.access = adjustment.access.value_or(protection.access);
  protection.queue_key = adjustment.queue_key.value_or(protection.queue_key);
  if (send.max_reads == 0) roles_->sends.refuse_reads();
}

void QueuePair::drain(bool notify) {
  require(State::ready_to_send, "be drained");
  state_ = State::draining;
  // A request that the one before relies on for its acknowledgement counts as begun.
  const bool one_more = context_.reliable() && roles_->requester.owes_ack_request();
  roles_->sends.hold_from(roles_->requester.sent() + (one_more ? 1 : 0));
  roles_->owes_drained_event = notify;
  check_drained();
}

bool QueuePair::drained() const { return state_ == State::draining && roles_->sends.drained(); }

void QueuePair::check_drained() {
  if (drained() && std::exchange(roles_->owes_drained_event, false)) {
    context_.events.raise(Event::drained);
  }
}

void QueuePair::resume() {
  if (state_ == State::send_error) {
    roles_->completer.restart();
  } else {
    require(State::draining, "resume sending");
    roles_->sends.release();
  }
  state_ = State::ready_to_send;
}

/// Rule: a failed send fails a reliable queue pair, but only the send queue of another.
void QueuePair::on_send_failure(Status status) {
  if (context_.reliable()) return enter_error(status, status, Status::flushed);
  state_ = State::send_error;
  roles_->completer.flush(status);
}

/// Rule: a refusal that is no fault of a receive is an event.
void QueuePair::on_refusal(Status status) {
  if (state_ == State::error) return;
  if (status != Status::refused_request) return enter_error(status, Status::flushed, status);
  context_.events.raise(roles_->retirer.refused_access() ? Event::access_error
                                                         : Event::request_error);
  enter_error(status, Status::flushed, Status::flushed);
}

void QueuePair::fail(Status cause) { enter_error(cause, Status::flushed, Status::flushed); }

void QueuePair::enter_error(Status cause, Status first_send, Status first_receive) {
  if (state_ == State::error) return;
  state_ = State::error;
  failure_ = cause;
  roles_->retirer.clear();
  roles_->responder.drop_early_packets();
  roles_->completer.drop_early_packets();
  roles_->completer.flush(first_send);
  roles_->receives.flush(first_receive);
  if (cause == Status::completion_overflow || cause == Status::gpu_stalled) {
    context_.events.raise(Event::fatal);
  }
  if (roles_->receives.is_shared()) context_.events.raise(Event::last_receive);
}

void QueuePair::reset() {
  roles_ = std::make_unique<Roles>(*this);
  context_.rails = {};
  state_ = State::reset;
  failure_ = Status::ok;
}

Status QueuePair::post_send(const SendRequest& request) {
  if (state_ < State::ready_to_send) return Status::not_connected;
  if (send_room() == 0) return Status::pending;
  roles_->sends.push(context_, request);
  roles_->ack_delay.on_request_posted(request.unhurried);
  if (request.verb == Verb::send || request.has_immediate) roles_->uses_receives = true;
  if (state_ == State::ready_to_send) return Status::ok;
  if (state_ == State::draining) {
    roles_->sends.hold_last();
  } else {
    roles_->completer.flush(Status::flushed);
  }
  return Status::ok;
}

void QueuePair::post_train(const TrainRequest& train) {
  roles_->sends.push(train);
  roles_->ack_delay.on_request_posted(train.unhurried);
}

Status QueuePair::post_receive(const ReceiveRequest& request) {
  if (state_ == State::reset) return Status::not_connected;
  if (roles_->receives.is_shared()) return Status::invalid_argument;
  if (request.local.segments.size() > kMaxSegments) return Status::too_large;
  if (receive_room() == 0) return Status::pending;
  roles_->receives.push(request);
  roles_->uses_receives = true;
  if (state_ == State::error) roles_->receives.flush(Status::flushed);
  return Status::ok;
}

std::uint32_t QueuePair::send_room() const { return roles_->sends.room(); }
std::size_t QueuePair::receive_room() const { return roles_->receives.room(); }

void QueuePair::receive(const wire::Packet& packet, Time now, Origin origin) {
  const wire::OpcodeTraits& traits = wire::traits(packet.headers.opcode);
  if (wire::service_of(packet.headers.opcode) != context_.profile.service || origin.marked)
      [[unlikely]] {
    if (!receive_congestion(packet, now, origin)) return;
  }
  ++context_.counters.packets_received;
  context_.counters.bytes_received += packet.payload.size();
  if (!traits.is_response()) context_.rails.respond_on(origin.rail);
  if (traits.is_response()) {
    if (sends_run()) roles_->completer.receive(packet, origin.rail, now);
  } else if (state_ == State::ready_to_send && context_.reliable()) {
    roles_->responder.receive(packet, now);
  } else {
    receive_request(packet, now);
  }
}

std::uint32_t QueuePair::receive_train(const wire::Packet& first, const wire::Train& train,
                                       Origin origin) {
  if (!context_.reliable() || !receives_run() || origin.marked ||
      (state_ == State::ready_to_receive && !roles_->established)) {
    return 0;
  }
  context_.rails.respond_on(origin.rail);
  const std::uint32_t taken = roles_->responder.receive_train(first, train);
  context_.counters.packets_received += taken;
  context_.counters.bytes_received += taken * first.payload.size();
  return taken;
}

/// Takes a mark or a notification. Returns whether the packet is one for this queue pair's roles.
bool QueuePair::receive_congestion(const wire::Packet& packet, Time now, Origin origin) {
  const wire::Opcode opcode = packet.headers.opcode;
  const bool ours = wire::service_of(opcode) == context_.profile.service;
  if (!receives_run() || !context_.reliable()) return ours;
  if (opcode == wire::Opcode::congestion_notification) {
    ++context_.counters.packets_received;
    ++context_.counters.notifications_received;
    Rail& rail = context_.rails[origin.rail];
    rail.pacer.on_notification(rail.round_trip.smoothed(), context_.mtu() + Turn::kFraming, now);
  } else if (ours && opcode != wire::Opcode::acknowledge) {  // Those cannot be slowed.
    ++context_.counters.congestion_marks;
    context_.rails.on_mark(origin.rail, now);
  }
  return ours;
}

/// Notifications and gap reports wait for nothing, since they acknowledge nothing.
std::uint32_t QueuePair::send_feedback(wire::PacketSink& sink, Time now) {
  if (!receives_run()) return 0;
  Turn turn(context_, sink, now);
  for (RailSet due = context_.rails.take_notifications(now); due != 0; due &= due - 1) {
    wire::Headers headers{.opcode = wire::Opcode::congestion_notification};
    turn.send_control(static_cast<std::uint32_t>(std::countr_zero(due)), headers);
    ++context_.counters.notifications_sent;
  }
  roles_->responder.report_gaps(turn);
  return turn.packets();
}

/// In any state, and for either kind of connection.
void QueuePair::receive_request(const wire::Packet& packet, Time now) {
  if (state_ == State::error) return roles_->retirer.repeat_refusal();
  const wire::Family family = wire::traits(packet.headers.opcode).family;
  if (!receives_run() || family == wire::Family::other_service ||
      family == wire::Family::datagram) {
    return;
  }
  if (state_ == State::ready_to_receive && !std::exchange(roles_->established, true)) {
    context_.events.raise(Event::established);
  }
  if (context_.reliable()) return roles_->responder.receive(packet, now);
  roles_->responder.receive_unreliable(packet);
}

void QueuePair::receive_datagram(const wire::Packet& packet, const wire::RoutingHeader& routing) {
  if (context_.profile.service != Service::datagram ||
      wire::traits(packet.headers.opcode).family != wire::Family::datagram) {
    return;
  }
  ++context_.counters.packets_received;
  context_.counters.bytes_received += packet.payload.size();
  if (receives_run()) roles_->responder.receive_datagram(packet, routing);
}

std::uint32_t QueuePair::transmit(wire::PacketSink& sink, Time now) {
  Roles& roles = *roles_;
  const bool has_feedback = context_.rails.has_marks() || roles.responder.has_gaps_to_report();
  const std::uint32_t feedback = has_feedback ? send_feedback(sink, now) : 0;
  Turn requests(context_, sink, now);
  Turn responses(context_, sink, now);
  roles.retirer.retire();
  // Where only plain writes go to and fro, no completion can overtake another.
  const bool prompt =
      context_.profile.prompt && (roles.uses_receives || roles.receives.is_shared());
  if (prompt) {
    const Status status = roles.retirer.transmit(responses, now);
    responses.end_burst();
    if (status != Status::ok) on_refusal(status);
  }
  if (sends_run()) {
    const Status status = roles.completer.run(requests, now);
    requests.end_burst();
    if (status != Status::ok) on_send_failure(status);
    if (state_ == State::draining) check_drained();
  }

  // Responses follow requests, so that an acknowledgement is the short last packet of their batch.
  const bool with_request = requests.packets() != 0;
  if (with_request) roles.ack_delay.on_request_sent();
  if (!prompt && (!roles.retirer.has_due() || !roles.retirer.can_wait() ||
                  !roles.ack_delay.should_wait(now, with_request, roles.retirer.lone_ack()))) {
    const Status status = roles.retirer.transmit(responses, now);
    responses.end_burst();
    roles.ack_delay.on_released(responses.packets() != 0 && !with_request);
    if (status != Status::ok) on_refusal(status);
  }
  if (send_completions_.overflowed() || receive_completions_.overflowed()) {
    fail(Status::completion_overflow);
  }
  const std::uint32_t sent = feedback + requests.packets() + responses.packets();
  // Staging buffers can come free with no job retiring, and then nothing else wakes the owner.
  const bool starved = sent == 0 && context_.jobs.idle() && !requests.throttled() &&
                       !responses.throttled() &&
                       (roles.completer.waits_to_fetch() || roles.retirer.waits_to_answer());
  roles.resume = std::min(
      {starved ? now + kStagingRetry : kNever, requests.resume_at(), responses.resume_at()});
  return sent;
}

Time QueuePair::deadline() const {
  return std::min({roles_->completer.deadline(), roles_->ack_delay.deadline(), roles_->resume});
}

RailSet QueuePair::suspended_rails() const { return context_.rails.suspended(); }

wire::Psn QueuePair::next_send_psn() const {
  return context_.send.first_psn + roles_->requester.sent();
}
wire::Psn QueuePair::next_receive_psn() const { return roles_->responder.expected(); }

bool QueuePair::idle() const { return roles_->sends.drained() && !owes_peer(); }
bool QueuePair::may_have_jobs() const {
  const SendQueue& sends = roles_->sends;
  for (std::uint64_t index = sends.head(); index != sends.tail(); ++index) {
    if (!context_.jobs.retired(sends[index].job)) return true;
  }
  return roles_->retirer.has_jobs_running();
}
bool QueuePair::owes_peer() const { return roles_->retirer.busy(); }
std::uint64_t QueuePair::progress() const { return roles_->completer.acknowledged(); }

}  // namespace wv::transport
