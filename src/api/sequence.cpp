#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "api/state.hpp"
#include "base/fail.hpp"
#include "gpu/step_list.hpp"
#include "warpverbs/device.hpp"
#include "warpverbs/stream.hpp"

namespace wv {

using detail::QueueHandle;
using gpu::StepKind;

class api::Recording {
 public:
  explicit Recording(std::shared_ptr<NicState> nic)
      : nic_(std::move(nic)), runtime_(nic_->bind(std::nullopt).runtime()) {}

  QueueHandle handle_of(Queue& queue) const {
    const QueueHandle handle = queue.device().handle_;
    if (handle.gpu != runtime_.state()) {
      base::fail("this sequence is for GPU {}, and the queue's NIC serves another",
                 runtime_.ordinal());
    }
    return handle;
  }

  void add(const QueueHandle& queue, const gpu::Step& step, std::span<const std::byte> bytes = {}) {
    if (count_ == kMaxSequenceSteps) {
      base::fail("a sequence has at most {} steps; use several", kMaxSequenceSteps);
    }
    steps_.add(queue, step, bytes);
    ++count_;
    if (step.kind == StepKind::wait_all) {
      std::erase_if(lenders_, [&](const QueueHandle& other) { return other.state == queue.state; });
    }
  }

  void add_wait(StepKind kind, const QueueHandle& queue, Timeout timeout, std::uint64_t word = 0,
                std::uint64_t value = 0, const void* result = nullptr) {
    add(queue, {.kind = kind,
                .descriptor = {.signal_address = word,
                               .signal_value = value,
                               .operand = timeout.nanoseconds_or(queue.timeout),
                               .compare = reinterpret_cast<std::uint64_t>(result)}});
  }

  /// The NIC will read a source of this queue's after the post.
  void note_borrowed(const QueueHandle& queue) {
    if (std::ranges::find(lenders_, queue.state, &QueueHandle::state) == lenders_.end()) {
      lenders_.push_back(queue);
    }
  }

  void wait_sources(Timeout timeout) {
    while (!lenders_.empty()) add_wait(StepKind::wait_all, QueueHandle(lenders_.front()), timeout);
  }

  const NicState& nic() const { return *nic_; }

  void launch(CudaStream stream) { steps_.launch(runtime_.device(), stream); }

 private:
  std::shared_ptr<NicState> nic_;
  gpu::Runtime& runtime_;
  gpu::StepList steps_;
  std::vector<QueueHandle> lenders_;
  std::uint32_t count_ = 0;
};

namespace {

void require(Status status, const char* what) {
  if (status == Status::ok) return;
  base::fail("cannot put this {} on a stream ({}): {}", what, to_string(status), describe(status));
}

/// Whether the whole GPU should copy it, if the peer's memory is mapped.
bool is_long(const Operation& operation) {
  return (operation.kind == OperationKind::write || operation.kind == OperationKind::read) &&
         operation.size() > gpu::LongStep::kLongerThan && operation.remote.bounds_known() &&
         operation.local.kind() != MemoryKind::host && !operation.extras.has_immediate;
}

std::uint64_t address_of(Signal signal) {
  require(signal.word.size() != 8 ? Status::out_of_range : Status::ok, "signal");
  require(signal.word.address() % 8 != 0 ? Status::misaligned : Status::ok, "signal");
  if (signal.word.kind() == MemoryKind::host) {
    base::fail("a stream cannot reach a signal in ordinary host memory; use GPU or pinned memory");
  }
  return signal.word.address();
}

}  // namespace

void Sequence::Release::operator()(api::Recording* recording) const noexcept { delete recording; }

Sequence::Sequence(std::shared_ptr<api::NicState> nic)
    : recording_(new api::Recording(std::move(nic))) {}

Sequence::Sequence(Nic& nic) : Sequence(nic.state().shared_from_this()) {}

api::Recording& Sequence::recording() const {
  if (!recording_) base::fail("this Sequence has been moved from");
  return *recording_;
}

// NOLINTNEXTLINE(misc-no-recursion): once, for a signal, which is never long.
Sequence& Sequence::post(Queue& queue, const Operation& operation) {
  const QueueHandle handle = recording().handle_of(queue);
  require(detail::refusal_in(detail::describe_operation(operation, kMaxInlineSize)), "operation");
  const detail::Descriptor descriptor = gpu::plan_for_stream(operation, handle.depth);
  // A staged write frees its source at once, which a long step that falls back to the NIC does not.
  if (descriptor.carriage == detail::Carriage::reference && is_long(operation) &&
      queue.why_not_mapped(operation.remote).empty()) {
    // Its slices finish in any order, so the signal is a step of its own.
    Operation data = operation;
    data.extras.signal_action = SignalAction::none;
    recording().add(
        handle, {.kind = StepKind::long_post, .descriptor = detail::describe_operation(data, 0)});
    if (operation.kind == OperationKind::write) recording().note_borrowed(handle);
    if (operation.extras.signal_action == SignalAction::none) return *this;
    return post(queue, op::signal(operation.extras));
  }
  recording().add(handle, {.descriptor = descriptor},
                  {operation.local.data(), operation.is_inline ? operation.size() : 0});
  const bool has_source =
      operation.kind == OperationKind::write || operation.kind == OperationKind::send;
  if (has_source && descriptor.size != 0 && descriptor.carriage == detail::Carriage::reference) {
    recording().note_borrowed(handle);
  }
  return *this;
}

Sequence& Sequence::receive(Queue& queue, Span to, ReceiveTicket* ticket) {
  const QueueHandle handle = recording().handle_of(queue);
  require(to.valid() ? Status::ok : Status::out_of_range, "receive");
  if (ticket != nullptr) {
    recording().nic().require_on_gpu("ticket", ticket, sizeof *ticket, alignof(ReceiveTicket));
  }
  gpu::Step step{.kind = StepKind::receive, .descriptor = detail::describe_receive(to)};
  step.descriptor.signal_address = reinterpret_cast<std::uint64_t>(ticket);
  recording().add(handle, step);
  return *this;
}

Sequence& Sequence::wait(Queue& queue, const ReceiveTicket* ticket, Received* result,
                         Timeout timeout) {
  const QueueHandle handle = recording().handle_of(queue);
  recording().nic().require_on_gpu("ticket", ticket, sizeof *ticket, alignof(ReceiveTicket));
  if (result != nullptr) {
    recording().nic().require_on_gpu("result", result, sizeof *result, alignof(Received));
  }
  recording().add_wait(StepKind::wait_receive, handle, timeout,
                       reinterpret_cast<std::uint64_t>(ticket), 0, result);
  return *this;
}

Sequence& Sequence::wait(Queue& queue, Signal signal, std::uint64_t value, Timeout timeout) {
  const QueueHandle handle = recording().handle_of(queue);
  recording().add_wait(StepKind::wait_signal, handle, timeout, address_of(signal), value);
  return *this;
}

Sequence& Sequence::consume(Queue& queue, Signal signal, std::uint64_t count, Timeout timeout) {
  const QueueHandle handle = recording().handle_of(queue);
  const std::uint64_t address = address_of(signal);
  if (signal.word.kind() != MemoryKind::gpu) {
    base::fail("a stream can consume only a signal in GPU memory; for a pinned one, use wait");
  }
  recording().add_wait(StepKind::consume, handle, timeout, address, count);
  return *this;
}

Sequence& Sequence::wait_all(Queue& queue, Timeout timeout) {
  recording().add_wait(StepKind::wait_all, recording().handle_of(queue), timeout);
  return *this;
}

Sequence& Sequence::wait_receives(Queue& queue, Timeout timeout) {
  recording().add_wait(StepKind::wait_receives, recording().handle_of(queue), timeout);
  return *this;
}

Sequence& Sequence::wait_sources(Timeout timeout) {
  recording().wait_sources(timeout);
  return *this;
}

Sequence& Sequence::set(Signal signal, std::uint64_t value) {
  recording().add({},
                  {.kind = StepKind::set,
                   .descriptor = {.signal_address = address_of(signal), .signal_value = value}});
  return *this;
}

Sequence& Sequence::add(Counter& counter, std::uint64_t count) {
  const api::CounterState& state = api::require_pinned(counter.state_.get(), &recording().nic());
  const auto word = reinterpret_cast<std::uint64_t>(&state.words->by_gpu);
  recording().add(
      {}, {.kind = StepKind::add, .descriptor = {.signal_address = word, .signal_value = count}});
  return *this;
}

void Sequence::enqueue(CudaStream stream) { recording().launch(stream); }

StreamQueue Queue::on(CudaStream stream) {
  device();
  return {*this, stream};
}

Sequence StreamQueue::begin() const {
  queue_->device();  // Throws for a queue that has been moved from.
  return Sequence(queue_->state_->nic);
}

}  // namespace wv
