#include "warpverbs/counter.hpp"

#include <utility>

#include "api/state.hpp"
#include "base/fail.hpp"
#include "nic/deferred_source.hpp"
#include "warpverbs/device_counter.hpp"

namespace wv {

api::CounterState::CounterState(std::shared_ptr<NicState> owner, const CounterOptions& chosen)
    : nic(std::move(owner)),
      options(chosen),
      words(options.memory == MemoryKind::host
                ? std::make_shared<nic::Tally::Words>()
                : std::static_pointer_cast<nic::Tally::Words>(
                      nic->bind(std::nullopt)
                          .runtime()
                          .borrow(MemoryKind::pinned, sizeof(nic::Tally::Words)))),
      tally(*words) {
  if (options.memory != MemoryKind::host) tally.ask_for_polling();
}

api::CounterState& api::require_pinned(CounterState* counter, const NicState* user) {
  if (counter == nullptr) base::fail("this Counter is empty or moved from");
  if (counter->options.memory != MemoryKind::pinned) {
    base::fail("streams and kernels need a counter whose memory is pinned");
  }
  if (user != nullptr && counter->nic.get() != user) {
    base::fail("this counter belongs to another NIC; make one with this NIC's create_counter");
  }
  return *counter;
}

Counter Nic::create_counter(const CounterOptions& options) {
  state().require_domain(options.domain);
  if (options.memory != MemoryKind::host && options.memory != MemoryKind::pinned) {
    base::fail("the NIC reads a counter itself, so its memory must be host or pinned");
  }
  Counter counter;
  counter.state_.reset(new api::CounterState(state_, options));
  return counter;
}

void Counter::Release::operator()(api::CounterState* state) const noexcept {
  state->nic->path().retire(state->tally);
  delete state;
}

void Counter::add(std::uint64_t count) noexcept {
  if (!state_) return;
  state_->tally.add(count);
  state_->nic->path().announce();
}

void Counter::abort() noexcept {
  if (!state_) return;
  state_->tally.fail(Status::cancelled);
  state_->nic->path().announce();
}

std::uint64_t Counter::value() const noexcept { return state_ ? state_->tally.read().value : 0; }

Status Counter::status() const noexcept {
  return state_ ? state_->tally.read().status : Status::closed;
}

Status Counter::wait(std::uint64_t threshold, Timeout timeout) const noexcept {
  return state_ ? state_->nic->path().wait(state_->tally, threshold, timeout) : Status::closed;
}

RemoteSignal Counter::remote() {
  if (!state_) base::fail("this Counter is empty or moved from");
  const std::lock_guard lock(state_->mutex);
  if (state_->region.span().size() == 0) {
    Nic nic(state_->nic);
    // Only the software NIC sees a peer's signal pass.
    if (nic.info().path != Path::roce) state_->tally.ask_for_polling();
    state_->region =
        nic.register_memory(&state_->words->by_peers, sizeof(detail::Word),
                            Access::remote_write | Access::remote_atomic, state_->options.domain);
  }
  return state_->region.remote_signal(0);
}

DeviceCounter Counter::device() {
  return DeviceCounter(&api::require_pinned(state_.get(), nullptr).words->by_gpu);
}

DeferredQueue Queue::deferred() {
  if (!state_) base::fail("this Queue is empty or moved from; get one from Nic::create_queue");
  state_->queue->allow_deferral();
  return DeferredQueue(state_.get());
}

Signal Queue::watch(Counter& counter) {
  deferred();
  api::CounterState& state = api::require_pinned(counter.state_.get(), state_->nic.get());
  state_->queue->watch(state.tally);
  return Signal(Span(reinterpret_cast<std::uint64_t>(&state.words->shown), sizeof(detail::Word), 0,
                     MemoryKind::pinned));
}

Status DeferredQueue::post(const Operation& operation, const Trigger& trigger) const noexcept {
  return defer(&operation, {}, trigger, nullptr);
}

Status DeferredQueue::receive(Span to, const Trigger& trigger, Received* result) const noexcept {
  return defer(nullptr, to, trigger, result);
}

Status DeferredQueue::defer(const Operation* operation, Span to, const Trigger& trigger,
                            Received* result) const noexcept {
  if (state_ == nullptr) return Status::closed;
  if (!to.valid()) return Status::out_of_range;
  const auto is_ours = [this](const Counter* counter) {
    return counter == nullptr || (counter->state_ && counter->state_->nic == state_->nic);
  };
  const auto tally_of = [](const Counter* counter) {
    return counter == nullptr ? nullptr : &counter->state_->tally;
  };
  if (!is_ours(trigger.counter) || !is_ours(trigger.completion) ||
      (trigger.counter == nullptr && trigger.threshold != 0)) {
    return Status::invalid_argument;
  }
  const detail::Descriptor descriptor = operation != nullptr
                                            ? detail::describe_operation(*operation, kMaxInlineSize)
                                            : detail::describe_receive(to);
  if (const Status refusal = detail::refusal_in(descriptor); refusal != Status::ok) return refusal;
  return state_->queue->defer({descriptor,
                               tally_of(trigger.counter),
                               trigger.threshold,
                               {tally_of(trigger.completion), result}});
}

std::uint64_t DeferredQueue::cancel(const Counter& counter) const noexcept {
  return state_ != nullptr && counter.state_ ? state_->queue->cancel(counter.state_->tally) : 0;
}

}  // namespace wv
