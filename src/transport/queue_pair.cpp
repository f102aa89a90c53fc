#include "transport/queue_pair.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"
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

}  // namespace

struct QueuePair::Roles {
  explicit Roles(QueuePair& owner)
      : sends(owner.capacity_.sends),
        receives(owner.capacity_.receives, owner.receive_completions_),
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
  Time retry_fetch = kNever;
};

QueuePair::QueuePair(const Capacity& capacity, const memory::RegionTable& regions,
                     memory::JobQueue& jobs, CompletionQueue& send_completions,
                     CompletionQueue& receive_completions)
    : capacity_(capacity),
      send_completions_(send_completions),
      receive_completions_(receive_completions),
      context_{regions, jobs},
      roles_(std::make_unique<Roles>(*this)) {}

QueuePair::~QueuePair() = default;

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
  state_ = State::initialized;
}

void QueuePair::ready_to_receive(const ReceiveAttributes& attributes) {
  require(State::initialized, "become ready to receive");
  if (!std::has_single_bit(attributes.mtu) || attributes.mtu < wire::kMinMtu ||
      attributes.mtu > wire::kMaxMtu) {
    base::fail("the MTU is {}; use 256, 512, 1024, 2048 or 4096", attributes.mtu);
  }
  require_at_most("the peer's queue number", attributes.peer_queue, wire::Psn::kMask);
  require_at_most("max_reads", attributes.max_reads, kMaxReads);
  require_at_most("rnr_timer", std::max(attributes.rnr_timer, attributes.longest_rnr_timer), 31);
  context_.receive = attributes;
  roles_->responder.start();
  roles_->retirer.start();
  state_ = State::ready_to_receive;
}

void QueuePair::ready_to_send(const SendAttributes& attributes) {
  require(State::ready_to_receive, "become ready to send");
  require_at_most("timeout", attributes.timeout, 31);
  require_at_most("retry_count", attributes.retry_count, 7);
  require_at_most("rnr_retry", attributes.rnr_retry, 7);
  require_at_most("max_reads", attributes.max_reads, kMaxReads);
  require_at_most("the window", attributes.window, kMaxWindow);
  if (attributes.window == 0) base::fail("the window must be at least one packet");
  context_.send = attributes;
  roles_->completer.start();
  state_ = State::ready_to_send;
}

void QueuePair::fail(Status cause) { enter_error(cause, Status::flushed, Status::flushed); }

void QueuePair::enter_error(Status cause, Status first_send, Status first_receive) {
  if (state_ == State::error) return;
  state_ = State::error;
  failure_ = cause;
  roles_->retirer.clear();
  roles_->completer.flush(first_send);
  roles_->receives.flush(first_receive);
}

void QueuePair::reset() {
  roles_ = std::make_unique<Roles>(*this);
  state_ = State::reset;
  failure_ = Status::ok;
}

Status QueuePair::post_send(const SendRequest& request) {
  if (state_ != State::ready_to_send && state_ != State::error) return Status::not_connected;
  if (send_room() == 0) return Status::pending;
  roles_->sends.push(context_, request);
  if (state_ == State::error) roles_->completer.flush(Status::flushed);
  return Status::ok;
}

Status QueuePair::post_receive(const ReceiveRequest& request) {
  if (state_ == State::reset) return Status::not_connected;
  if (request.local.segments.size() > kMaxSegments) return Status::too_large;
  if (receive_room() == 0) return Status::pending;
  roles_->receives.push(request);
  if (state_ == State::error) roles_->receives.flush(Status::flushed);
  return Status::ok;
}

std::uint32_t QueuePair::send_room() const { return roles_->sends.room(); }
std::size_t QueuePair::receive_room() const { return roles_->receives.room(); }

void QueuePair::receive(const wire::Packet& packet, Time now) {
  const wire::OpcodeTraits& traits = wire::traits(packet.headers.opcode);
  if (traits.family == wire::Family::other_service || traits.family == wire::Family::datagram) {
    return;
  }
  ++context_.counters.packets_received;
  context_.counters.bytes_received += packet.payload.size();
  if (traits.is_response()) {
    if (state_ == State::ready_to_send) roles_->completer.receive(packet, now);
  } else if (state_ == State::error) {
    roles_->retirer.repeat_refusal();
  } else if (state_ >= State::ready_to_receive) {
    roles_->responder.receive(packet, now);
  }
}

std::uint32_t QueuePair::transmit(wire::PacketSink& sink, Time now) {
  Roles& roles = *roles_;
  Turn requests(context_, sink);
  Turn responses(context_, sink);
  roles.retirer.retire();
  if (state_ == State::ready_to_send) {
    const Status status = roles.completer.run(requests, now);
    if (status != Status::ok) enter_error(status, status, Status::flushed);
  }

  // Responses follow requests, so that an acknowledgement is the short last packet of their batch.
  const bool with_request = requests.packets() != 0;
  if (with_request) roles.ack_delay.on_request_sent();
  if (with_request || !roles.retirer.has_due() || !roles.retirer.can_wait() ||
      !roles.ack_delay.should_wait(now)) {
    const Status status = roles.retirer.transmit(responses, now);
    roles.ack_delay.on_released(responses.packets() != 0 && !with_request);
    if (status != Status::ok) {
      enter_error(status, Status::flushed,
                  status == Status::refused_request ? Status::flushed : status);
    }
  }
  if (send_completions_.overflowed() || receive_completions_.overflowed()) {
    fail(Status::completion_overflow);
  }
  const std::uint32_t sent = requests.packets() + responses.packets();
  // Staging buffers can come free with no job retiring, and then nothing else wakes the owner.
  const bool starved = sent == 0 && context_.jobs.idle() &&
                       (roles.completer.waits_to_fetch() || roles.retirer.waits_to_answer());
  roles.retry_fetch = starved ? now + kStagingRetry : kNever;
  return sent;
}

Time QueuePair::deadline() const {
  return std::min(
      {roles_->completer.deadline(), roles_->ack_delay.deadline(), roles_->retry_fetch});
}

bool QueuePair::idle() const { return roles_->sends.empty() && !owes_peer(); }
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
