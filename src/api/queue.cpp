#include "warpverbs/queue.hpp"

#include "api/state.hpp"
#include "base/fail.hpp"
#include "warpverbs/device.hpp"

namespace wv {
namespace {

api::QueueState& require(api::QueueState* state) {
  if (state == nullptr)
    base::fail("this Queue is empty or moved from; get one from Nic::create_queue");
  return *state;
}

Status as_poll(Status status) { return status == Status::timeout ? Status::pending : status; }

}  // namespace

void Queue::Release::operator()(api::QueueState* state) const noexcept { delete state; }

Address Queue::address() const { return require(state_.get()).queue->address(); }
QueueInfo Queue::info() const { return require(state_.get()).queue->info(); }
QueueCounters Queue::counters() const { return require(state_.get()).queue->counters(); }
std::vector<WaitReport> Queue::wait_reports() const {
  return require(state_.get()).queue->wait_reports();
}

void Queue::connect(const Address& peer) {
  api::QueueState& state = require(state_.get());
  state.queue->connect(peer);
  if (!state.member) return;
  const std::lock_guard lock(state.mutex);
  state.member->connected(peer);
}

void Queue::close() noexcept {
  if (state_) state_->queue->close();
}

std::string Queue::why_not_mapped(const RemoteSpan& span) const {
  api::QueueState& state = require(state_.get());
  const std::lock_guard lock(state.mutex);
  return state.member ? state.member->why_not_mapped(span) : local::kNotLocal;
}

DeviceQueue Queue::device() {
  api::QueueState& state = require(state_.get());
  const std::lock_guard lock(state.mutex);
  if (!state.handle) {
    state.handle.emplace(state.nic->bind(std::nullopt), *state.queue, state.options,
                         state.nic->settings());
  }
  detail::QueueHandle handle = state.handle->get();
  if (state.member) handle.direct = state.member->attach(state.nic->binding()->runtime());
  return DeviceQueue(handle);
}

Ticket Queue::post(const Operation& operation) noexcept {
  return state_ ? state_->queue->post(operation) : Ticket{0, Status::closed};
}

Ticket Queue::post(const Operation& operation, std::span<const Span> local) noexcept {
  return state_ ? state_->queue->post(operation, local) : Ticket{0, Status::closed};
}

ReceiveTicket Queue::receive(std::span<const Span> to) noexcept {
  return state_ ? state_->queue->receive(to) : ReceiveTicket{0, Status::closed};
}

Status Queue::poll(Ticket ticket) noexcept { return as_poll(wait(ticket, Timeout::seconds(0))); }

Received Queue::poll(ReceiveTicket ticket) noexcept {
  Received received = wait(ticket, Timeout::seconds(0));
  received.status = as_poll(received.status);
  return received;
}

Status Queue::wait(Ticket ticket, Timeout timeout) noexcept {
  return state_ ? state_->queue->wait(ticket, timeout) : Status::closed;
}

Received Queue::wait(ReceiveTicket ticket, Timeout timeout) noexcept {
  return state_ ? state_->queue->wait(ticket, timeout) : Received{.status = Status::closed};
}

Status Queue::wait(Signal signal, std::uint64_t value, Timeout timeout) noexcept {
  return state_ ? state_->queue->wait(signal, value, timeout) : Status::closed;
}

Status Queue::wait_all(Timeout timeout) noexcept {
  return state_ ? state_->queue->wait_all(timeout) : Status::closed;
}

Status Queue::status() const noexcept { return state_ ? state_->queue->status() : Status::closed; }

}  // namespace wv
