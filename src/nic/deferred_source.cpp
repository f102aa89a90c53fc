#include "nic/deferred_source.hpp"

#include <algorithm>
#include <utility>

#include "warpverbs/detail/copy.hpp"

namespace wv::nic {
namespace {

/// One more place than the work can fill, for the refusal that a failed counter causes.
QueueOptions with_room_to_refuse(QueueOptions options) {
  ++options.depth;
  return options;
}

/// A thread that sees a counter fail may read any result, so those all fail first.
void fail_result(const Deferral::Outcome& outcome, Status cause) {
  if (outcome.result != nullptr) *outcome.result = {.status = cause};
}

void fail_counter(const Deferral::Outcome& outcome, Status cause) {
  if (outcome.counter != nullptr) outcome.counter->fail(cause);
}

void append(WorkList& list, const detail::Descriptor& descriptor, const void* bytes) {
  const std::uint64_t ticket = list.posted.load(std::memory_order_relaxed);
  list.entries[ticket].assign(descriptor);
  if (descriptor.is_inline) list.entries[ticket].embed(bytes);
  list.posted.store(ticket + 1, std::memory_order_relaxed);
}

}  // namespace

DeferredSource::DeferredSource(const QueueOptions& options)
    : work_(with_room_to_refuse(options), status_),
      sends_(work_.sends, options.depth),
      receives_(work_.receives, options.receive_depth),
      nodes_(options.depth + options.receive_depth),
      most_gates_(options.depth + options.receive_depth) {
  gates_.reserve(most_gates_);
}

DeferredSource::Kind& DeferredSource::kind_of(const Deferral& deferral) {
  return deferral.descriptor.kind == detail::DescriptorKind::receive ? receives_ : sends_;
}

DeferredSource::Gate& DeferredSource::gate_of(Tally& tally) {
  const auto found = std::ranges::find(gates_, &tally, &Gate::tally);
  return found != gates_.end() ? *found : gates_.emplace_back(Gate{.tally = &tally});
}

/// Thresholds usually rise, so the search from the back ends at once.
void DeferredSource::enter(Gate& gate, Node& node) {
  node.previous = gate.last;
  while (node.previous != nullptr && node.previous->deferral.threshold > node.deferral.threshold) {
    node.previous = node.previous->previous;
  }
  node.next = std::exchange(node.previous != nullptr ? node.previous->next : gate.first, &node);
  (node.next != nullptr ? node.next->previous : gate.last) = &node;
}

/// Takes the first away.
void DeferredSource::leave(Gate& gate) {
  Node& node = *std::exchange(gate.first, gate.first->next);
  (gate.first != nullptr ? gate.first->previous : gate.last) = nullptr;
  node.next = std::exchange(spare_, &node);
}

void DeferredSource::start(const Deferral& deferral, const void* bytes) {
  Kind& kind = kind_of(deferral);
  kind.outcomes[kind.list.posted.load(std::memory_order_relaxed)] = deferral.outcome;
  append(kind.list, deferral.descriptor, bytes);
}

Status DeferredSource::defer(const Deferral& deferral) {
  fire();  // What is already due goes first.
  if (stopped_) return failure_ == Status::ok ? Status::counter_failed : failure_;
  Kind& kind = kind_of(deferral);
  if (kind.room == 0) return Status::deferred_full;
  --kind.room;
  const detail::Descriptor& descriptor = deferral.descriptor;
  const std::byte* bytes = detail::at_address(descriptor.local_address);
  if (deferral.trigger == nullptr) {
    start(deferral, bytes);
    return Status::ok;
  }
  Node& node = spare_ != nullptr ? *std::exchange(spare_, spare_->next) : nodes_[nodes_touched_++];
  node.deferral = deferral;
  if (descriptor.is_inline) std::copy_n(bytes, descriptor.size, node.bytes.begin());
  enter(gate_of(*deferral.trigger), node);
  return Status::ok;
}

void DeferredSource::watch(Tally& tally) {
  gates_.reserve(most_gates_ + 1);
  if (!std::exchange(gate_of(tally).watched, true)) ++most_gates_;
}

bool DeferredSource::fire() {
  if (stopped_) return false;
  bool worked = false;
  for (Gate& gate : gates_) {
    const Tally::Reading reading = gate.tally->read();
    for (; gate.first != nullptr && gate.first->deferral.threshold <= reading.value; leave(gate)) {
      start(gate.first->deferral, gate.first->bytes.data());
      worked = true;
    }
    detail::Word* shown = &gate.tally->words().shown;
    if (gate.watched && detail::peek(shown) < reading.value) {
      detail::raise_to(shown, reading.value);
      worked = true;
    }
    stopped_ |= reading.status != Status::ok && gate.is_needed();
  }
  if (worked) drop_unneeded_gates();
  // A refusal fails the queue in its turn, after the operations that have rightly started.
  if (stopped_) append(work_.sends, detail::refusal(Status::counter_failed), nullptr);
  return worked || stopped_;
}

bool DeferredSource::is_due() const {
  return !stopped_ && std::ranges::any_of(gates_, [](const Gate& gate) {
    const Tally::Reading reading = gate.tally->read();
    return reading.status != Status::ok ||
           (gate.first != nullptr && gate.first->deferral.threshold <= reading.value) ||
           (gate.watched && detail::peek(&gate.tally->words().shown) < reading.value);
  });
}

bool DeferredSource::needs_polling() const {
  return !stopped_ &&
         std::ranges::any_of(gates_, [](const Gate& gate) { return gate.tally->needs_polling(); });
}

void DeferredSource::drop_unneeded_gates() {
  std::erase_if(gates_, [](const Gate& gate) { return !gate.is_needed(); });
}

std::uint64_t DeferredSource::drop(Gate& gate, Status cause) {
  for (Node* node = gate.first; node != nullptr; node = node->next) {
    fail_result(node->deferral.outcome, cause);
  }
  std::uint64_t count = 0;
  for (; gate.first != nullptr; leave(gate), ++count) {
    fail_counter(gate.first->deferral.outcome, cause);
    ++kind_of(gate.first->deferral).room;
  }
  return count;
}

std::uint64_t DeferredSource::cancel(const Tally& tally) {
  fire();
  const auto gate = std::ranges::find(gates_, &tally, &Gate::tally);
  if (gate == gates_.end()) return 0;
  const std::uint64_t count = drop(*gate, Status::cancelled);
  drop_unneeded_gates();
  return count;
}

/// The outcomes of work that has started and not finished.
template <class Visit>
void DeferredSource::for_each_started(const Visit& visit) {
  if (failure_ != Status::ok) return;
  for (Kind* kind : {&sends_, &receives_}) {
    const bool has_refusal = stopped_ && kind == &sends_;
    const std::uint64_t end = kind->list.posted.load() - (has_refusal ? 1 : 0);
    for (std::uint64_t index = kind->list.completed; index < end; ++index) {
      visit(kind->outcomes[index]);
    }
  }
}

void DeferredSource::forget(const Tally& tally) {
  for (Gate& gate : gates_) gate.watched &= gate.tally != &tally;
  fire();
  const auto clear = [&](Outcome& outcome) {
    if (outcome.counter == &tally) outcome.counter = nullptr;
  };
  for_each_started(clear);
  for (Gate& gate : gates_) {
    if (gate.tally == &tally) drop(gate, Status::counter_failed);
    for (Node* node = gate.first; node != nullptr; node = node->next) clear(node->deferral.outcome);
  }
  drop_unneeded_gates();
}

void DeferredSource::complete(const transport::Completion& completion, std::uint64_t completed) {
  if (failure_ != Status::ok) return;
  Kind& kind = completion.is_receive ? receives_ : sends_;
  for (; kind.list.completed < completed; ++kind.room) {
    const Outcome& outcome = kind.outcomes[kind.list.completed++];
    if (outcome.result != nullptr) {
      *outcome.result = {Status::ok, completion.has_immediate, completion.was_write,
                         completion.immediate, completion.size};
    }
    if (outcome.counter != nullptr) outcome.counter->add(1);
  }
}

void DeferredSource::close(Status cause) {
  if (failure_ != Status::ok) return;
  const auto for_each = [this](const auto& visit) {
    for_each_started(visit);
    for (const Gate& gate : gates_) {
      for (Node* node = gate.first; node != nullptr; node = node->next) {
        visit(node->deferral.outcome);
      }
    }
  };
  for_each([cause](const Outcome& outcome) { fail_result(outcome, cause); });
  for_each([cause](const Outcome& outcome) { fail_counter(outcome, cause); });
  gates_.clear();
  stopped_ = true;
  failure_ = cause;
}

}  // namespace wv::nic
