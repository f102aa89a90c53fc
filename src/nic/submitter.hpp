#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "nic/work_source.hpp"
#include "transport/queue_pair.hpp"

namespace wv::nic {

/// Whose work a transport request is.
enum class Origin : std::uint8_t { host, kernel, keepalive, deferred };

/// CPU threads, kernels and deferred work may each have `receive_depth` receives unfinished.
inline constexpr std::uint32_t kWorkSources = 3;

/// A request's ID says how many of its origin's entries are complete once it is.
constexpr std::uint64_t request_id(Origin origin, std::uint64_t completed) {
  return completed << 2 | static_cast<std::uint64_t>(origin);
}
constexpr Origin origin_of(std::uint64_t id) { return static_cast<Origin>(id & 3); }
constexpr std::uint64_t completed_by(std::uint64_t id) { return id >> 2; }

/// Turns posted operations into work requests, for anything that takes them as the transport does.
///
/// On the wire `then_set` is an 8-byte write and `then_add` a fetch-add, so any RoCE peer can be
/// signalled. A signal between two writes breaks their batch; so when short writes that signal the
/// same word are ready together, they go first and one signal follows for all of them. And a
/// `then_set` of the word right behind a short write goes in that write's packet.
template <class QueuePair>
class Submitter {
 public:
  explicit Submitter(QueuePair& queue_pair) : queue_pair_(queue_pair) {}

  /// Hands over as much as the queue pair takes. Returns whether there was anything.
  bool submit(WorkSource& source, Origin origin);

 private:
  static constexpr bool kIsSoftware = std::is_same_v<QueuePair, transport::QueuePair>;

  bool submit_receives(WorkList& list, Origin origin);
  bool submit_sends(WorkList& list, Origin origin);
  std::uint32_t post_train(WorkList& list, Origin origin, std::uint64_t most);
  void post_operation(const Posted& posted, std::uint64_t id, bool with_signal = false);
  void post_signal(Posted& posted, std::uint64_t id);
  void post(const transport::SendRequest& request);

  QueuePair& queue_pair_;
  bool unfenced_read_ = false;  ///< A signal must not overtake a read before it.
};

/// These two bound how late a shared signal can be.
inline constexpr std::uint32_t kMostSharers = 64;
inline constexpr std::uint32_t kLongestSharer = 4096;
/// A train completes as one, so it is no longer than a batch.
inline constexpr std::uint32_t kTrainBytes = 15 * 4096;

inline bool can_share_signal(const detail::Descriptor& operation) {
  return operation.kind == detail::DescriptorKind::operation &&
         operation.operation == OperationKind::write && operation.size <= kLongestSharer &&
         (operation.is_inline || operation.local_key != 0) &&  // A scatter list has many keys.
         operation.bounds_known && !operation.has_immediate && !operation.fence &&
         operation.signal_address - operation.remote_address >= operation.size;
}

/// With the same keys and known bounds, the second cannot fail where the first succeeds, and so
/// take the first one's signal down with it.
inline bool share_signal(const detail::Descriptor& first, const detail::Descriptor& second) {
  return can_share_signal(first) && can_share_signal(second) &&
         first.signal_action == second.signal_action &&
         first.signal_address == second.signal_address && first.signal_key == second.signal_key &&
         first.remote_key == second.remote_key && first.local_key == second.local_key;
}

/// Known bounds say that the peer is warpverbs. The smallest MTU holds the data and the word.
inline bool can_carry_signal(const Posted& posted) {
  static_assert(kMaxInlineSize <= 256);
  const detail::Descriptor& operation = posted.descriptor;
  return operation.signal_action == SignalAction::set && posted.holds_payload &&
         operation.signal_address == operation.remote_address + operation.size &&
         operation.signal_key == operation.remote_key && can_share_signal(operation) &&
         operation.size != 0 && operation.size <= kMaxInlineSize - sizeof operation.signal_value;
}

/// As with a shared signal, one such write cannot fail where another to the same key succeeds.
inline bool can_be_in_train(const Posted& posted) {
  const detail::Descriptor& operation = posted.descriptor;
  return posted.holds_payload && operation.kind == detail::DescriptorKind::operation &&
         operation.operation == OperationKind::write && operation.bounds_known &&
         !operation.has_immediate && !operation.fence && operation.size != 0;
}

inline bool can_follow_in_train(const detail::Descriptor& last, const Posted& posted) {
  const detail::Descriptor& next = posted.descriptor;
  if (!can_be_in_train(posted) || next.size != last.size || next.remote_key != last.remote_key ||
      next.signal_action != last.signal_action) {
    return false;
  }
  return next.signal_action == SignalAction::none ||
         (share_signal(last, next) && !can_carry_signal(posted));
}

inline transport::Verb verb_of(OperationKind kind) {
  switch (kind) {
    case OperationKind::read:
      return transport::Verb::read;
    case OperationKind::send:
      return transport::Verb::send;
    case OperationKind::fetch_add:
      return transport::Verb::fetch_add;
    case OperationKind::compare_swap:
      return transport::Verb::compare_swap;
    default:
      return transport::Verb::write;
  }
}

template <class QueuePair>
bool Submitter<QueuePair>::submit(WorkSource& source, Origin origin) {
  if (queue_pair_.state() == transport::State::error) return false;
  const bool had_receives = submit_receives(source.receives, origin);
  return submit_sends(source.sends, origin) || had_receives;
}

template <class QueuePair>
bool Submitter<QueuePair>::submit_receives(WorkList& list, Origin origin) {
  const std::uint64_t posted = list.posted.load(std::memory_order_acquire);
  const std::uint64_t before = list.taken;
  while (list.taken != posted) {
    const Posted& receive = list.entries[list.taken++];
    const auto refusal = static_cast<Status>(receive.descriptor.immediate);
    if (refusal != Status::ok) queue_pair_.fail(refusal);
    // The queue pair has room for the receives of all sources.
    queue_pair_.post_receive({request_id(origin, list.taken), receive.buffers()});
  }
  return posted != before;
}

template <class QueuePair>
bool Submitter<QueuePair>::submit_sends(WorkList& list, Origin origin) {
  const std::uint64_t posted = list.posted.load(std::memory_order_acquire);
  const std::uint64_t before = list.taken;
  std::uint32_t sharers = 0;
  // An operation and its signal take two places.
  while (list.taken != posted && queue_pair_.send_room() >= 2) {
    const std::uint32_t in_train = post_train(
        list, origin, std::min<std::uint64_t>(posted - list.taken, kMostSharers - sharers));
    list.taken += std::max(in_train, 1U);
    Posted& entry = list.entries[list.taken - 1];
    const detail::Descriptor& operation = entry.descriptor;
    const std::uint64_t id = request_id(origin, list.taken);
    // A device may store the bytes of a packet in any order.
    if (kIsSoftware && can_carry_signal(entry) && !unfenced_read_) {
      entry.append_signal();
      post_operation(entry, id, true);
      sharers = 0;
      continue;
    }
    if (in_train == 0 && operation.operation != OperationKind::signal) post_operation(entry, id);
    if (operation.signal_action == SignalAction::none) continue;

    const bool has_next = list.taken != posted && queue_pair_.send_room() >= 2;
    sharers += std::max(in_train, 1U);
    if (has_next && sharers < kMostSharers &&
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

/// Posts up to `most` of the next entries as one request, if they are alike, and returns how many.
/// The last is left with the signal for them all.
template <class QueuePair>
std::uint32_t Submitter<QueuePair>::post_train(WorkList& list, Origin origin, std::uint64_t most) {
  std::uint32_t count = 0;
  if constexpr (kIsSoftware) {
    Posted* last = &list.entries[list.taken];
    const std::uint32_t size = last->descriptor.size;
    if (most < 2 || !can_be_in_train(*last) || can_carry_signal(*last) ||
        !queue_pair_.takes_trains(size)) {
      return 0;
    }
    most = std::min<std::uint64_t>({most, kTrainBytes / size, list.cars.in_a_row(list.taken)});
    wire::Car* cars = &list.cars[list.taken];
    for (;;) {
      cars[count++] = {detail::at_address(last->segments[0].address),
                       last->descriptor.remote_address};
      Posted& next = list.entries[list.taken + count];
      if (count == most || !can_follow_in_train(last->descriptor, next)) break;
      if (next.descriptor.signal_action == SignalAction::add) {
        next.descriptor.signal_value += last->descriptor.signal_value;
      }
      last = &next;
    }
    queue_pair_.post_train({request_id(origin, list.taken + count),
                            last->descriptor.signal_action == SignalAction::none,
                            last->descriptor.from_stream,
                            size,
                            last->descriptor.remote_key,
                            {cars, count}});
  }
  return count;
}

template <class QueuePair>
void Submitter<QueuePair>::post_operation(const Posted& posted, std::uint64_t id,
                                          bool with_signal) {
  const detail::Descriptor& operation = posted.descriptor;
  if (operation.fence) unfenced_read_ = false;
  if (operation.operation == OperationKind::read) unfenced_read_ = true;
  post({.id = id,
        .verb = verb_of(operation.operation),
        .signalled = with_signal || operation.signal_action == SignalAction::none,
        .fence = operation.fence,
        .has_immediate = operation.has_immediate,
        .split = operation.bounds_known,
        .refusal = detail::refusal_in(operation),
        .unhurried = operation.from_stream,
        .ends_in_signal = with_signal,
        .immediate = operation.immediate,
        .local = posted.buffers(),
        .remote_address = operation.remote_address,
        .remote_key = operation.remote_key,
        .operand = operation.operand,
        .compare = operation.compare});
}

template <class QueuePair>
void Submitter<QueuePair>::post_signal(Posted& posted, std::uint64_t id) {
  const detail::Descriptor& operation = posted.descriptor;
  const bool stands_alone = operation.operation == OperationKind::signal;
  transport::SendRequest request{
      .id = id,
      .verb = transport::Verb::fetch_add,
      .fence = std::exchange(unfenced_read_, false) || (stands_alone && operation.fence),
      .unhurried = operation.from_stream,
      .remote_address = operation.signal_address,
      .remote_key = operation.signal_key,
      .operand = operation.signal_value};
  if (operation.signal_action == SignalAction::set) {
    posted.signal_segment = {reinterpret_cast<std::uint64_t>(&operation.signal_value), 8, 0};
    request.verb = transport::Verb::write;
    request.local = {{&posted.signal_segment, 1}, true};
  }
  post(request);
}

template <class QueuePair>
void Submitter<QueuePair>::post(const transport::SendRequest& request) {
  const Status status = queue_pair_.post_send(request);
  if (status != Status::ok) queue_pair_.fail(status);
}

}  // namespace wv::nic
