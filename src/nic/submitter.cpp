#include "nic/submitter.hpp"

#include <utility>

namespace wv::nic {
namespace {

using detail::Descriptor;
using detail::DescriptorKind;
using transport::Verb;

/// These two bound how late a shared signal can be.
constexpr std::uint32_t kMostSharers = 64;
constexpr std::uint32_t kLongestSharer = 4096;

bool can_share_signal(const Descriptor& operation) {
  return operation.kind == DescriptorKind::operation &&
         operation.operation == OperationKind::write && operation.size <= kLongestSharer &&
         (operation.is_inline || operation.local_key != 0) &&  // A scatter list has many keys.
         operation.bounds_known && !operation.has_immediate && !operation.fence &&
         operation.signal_address - operation.remote_address >= operation.size;
}

/// With the same keys and known bounds, the second cannot fail where the first succeeds, and so
/// take the first one's signal down with it.
bool share_signal(const Descriptor& first, const Descriptor& second) {
  return can_share_signal(first) && can_share_signal(second) &&
         first.signal_action == second.signal_action &&
         first.signal_address == second.signal_address && first.signal_key == second.signal_key &&
         first.remote_key == second.remote_key && first.local_key == second.local_key;
}

Verb verb_of(OperationKind kind) {
  switch (kind) {
    case OperationKind::read:
      return Verb::read;
    case OperationKind::send:
      return Verb::send;
    case OperationKind::fetch_add:
      return Verb::fetch_add;
    case OperationKind::compare_swap:
      return Verb::compare_swap;
    default:
      return Verb::write;
  }
}

}  // namespace

bool Submitter::submit(WorkSource& source, Origin origin) {
  if (queue_pair_.state() == transport::State::error) return false;
  const bool had_receives = submit_receives(source.receives, origin);
  return submit_sends(source.sends, origin) || had_receives;
}

bool Submitter::submit_receives(WorkList& list, Origin origin) {
  const std::uint64_t posted = list.posted.load(std::memory_order_acquire);
  const std::uint64_t before = list.taken;
  while (list.taken != posted) {
    const Posted& receive = list.entries[list.taken++];
    const auto refusal = static_cast<Status>(receive.descriptor.immediate);
    if (refusal != Status::ok) queue_pair_.fail(refusal);
    // The queue pair has room for the receives of both sources.
    queue_pair_.post_receive({request_id(origin, list.taken), receive.buffers()});
  }
  return posted != before;
}

bool Submitter::submit_sends(WorkList& list, Origin origin) {
  const std::uint64_t posted = list.posted.load(std::memory_order_acquire);
  const std::uint64_t before = list.taken;
  std::uint32_t sharers = 0;
  // An operation and its signal take two places.
  while (list.taken != posted && queue_pair_.send_room() >= 2) {
    Posted& entry = list.entries[list.taken++];
    const Descriptor& operation = entry.descriptor;
    const std::uint64_t id = request_id(origin, list.taken);
    if (operation.operation != OperationKind::signal) post_operation(entry, id);
    if (operation.signal_action == SignalAction::none) continue;

    const bool has_next = list.taken != posted && queue_pair_.send_room() >= 2;
    if (has_next && ++sharers < kMostSharers &&
        share_signal(operation, list.entries[list.taken].descriptor)) {
      if (operation.signal_action == SignalAction::add) {
        list.entries[list.taken].descriptor.signal_value += operation.signal_value;
      }
    } else {
      post_signal(entry, id);
      sharers = 0;
    }
  }
  return list.taken != before;
}

void Submitter::post_operation(const Posted& posted, std::uint64_t id) {
  const Descriptor& operation = posted.descriptor;
  if (operation.fence) unfenced_read_ = false;
  if (operation.operation == OperationKind::read) unfenced_read_ = true;
  post({.id = id,
        .verb = verb_of(operation.operation),
        .signalled = operation.signal_action == SignalAction::none,
        .fence = operation.fence,
        .has_immediate = operation.has_immediate,
        .split = operation.bounds_known,
        .refusal = detail::refusal_in(operation),
        .immediate = operation.immediate,
        .local = posted.buffers(),
        .remote_address = operation.remote_address,
        .remote_key = operation.remote_key,
        .operand = operation.operand,
        .compare = operation.compare});
}

void Submitter::post_signal(Posted& posted, std::uint64_t id) {
  const Descriptor& operation = posted.descriptor;
  const bool stands_alone = operation.operation == OperationKind::signal;
  transport::SendRequest request{
      .id = id,
      .verb = Verb::fetch_add,
      .fence = std::exchange(unfenced_read_, false) || (stands_alone && operation.fence),
      .remote_address = operation.signal_address,
      .remote_key = operation.signal_key,
      .operand = operation.signal_value};
  if (operation.signal_action == SignalAction::set) {
    posted.signal_segment = {reinterpret_cast<std::uint64_t>(&operation.signal_value), 8, 0};
    request.verb = Verb::write;
    request.local = {{&posted.signal_segment, 1}, true};
  }
  post(request);
}

void Submitter::post(const transport::SendRequest& request) {
  const Status status = queue_pair_.post_send(request);
  if (status != Status::ok) queue_pair_.fail(status);
}

}  // namespace wv::nic
