// How GPU code posts: take tickets from the queue, take slots from the lane, fill the slots.
#pragma once

#include <cstdint>

#include "warpverbs/detail/copy.hpp"
#include "warpverbs/detail/descriptor.hpp"
#include "warpverbs/detail/wait.hpp"
#include "warpverbs/operation.hpp"

namespace wv::detail {

/// Reserved tickets, counted from 0, and the slots that go with them.
struct Run {
  Word ticket = 0;
  Word slot = 0;
  std::uint32_t count = 0;
  Status status = Status::ok;
};

/// A descriptor on its way into a slot.
class Draft {
 public:
  WV_HOST_DEVICE WV_INLINE explicit Draft(const Descriptor& descriptor)
      : entry_(encode(descriptor)),
        source_(descriptor.local_address),
        size_(descriptor.size),
        carriage_(descriptor.carriage) {}

  /// Short payloads in GPU memory are copied by the caller, which spares them a job. The NIC can
  /// read host memory itself, and long payloads would hog the lane's slots. The source of a fenced
  /// operation may still be on its way, as the target of an earlier read.
  WV_HOST_DEVICE WV_INLINE static Descriptor plan(const Operation& operation) {
    Descriptor descriptor = describe_operation(operation, kMaxDeviceInlineSize);
    const bool outbound =
        operation.kind == OperationKind::write || operation.kind == OperationKind::send;
    if (descriptor.kind == DescriptorKind::operation && outbound &&
        descriptor.size <= kBufferPayload &&
        (operation.is_inline || (operation.local.kind() == MemoryKind::gpu && !descriptor.fence))) {
      descriptor.carriage =
          descriptor.size <= kEmbeddedWords * 8 ? Carriage::embedded : Carriage::staged;
    }
    return descriptor;
  }

  /// Whether the NIC will touch memory outside the descriptor, which then needs a fence.
  WV_HOST_DEVICE bool needs_fence() const { return carriage_ != Carriage::embedded; }

  /// Gathers the words, an embedded payload included. A team that is wide enough holds one each,
  /// and later sends them over the bus in one write.
  template <class Team>
  WV_HOST_DEVICE WV_INLINE void prepare(const Team& team) {
    const bool embeds = carriage_ == Carriage::embedded;
    if (team.size() < kWords) {
      if (!embeds || team.rank() != 0) return;
      WV_UNROLL
      for (std::uint32_t i = 0; i < kEmbeddedWords; ++i) {
        entry_.words[kFirstEmbeddedWord + i] = load_word(at_address(source_), size_, i);
      }
      return;
    }
    WV_UNROLL
    for (std::uint32_t i = 0; i < kWords; ++i)
      own_ |= i == team.rank() ? Word{entry_.words[i]} : Word{0};
    if (embeds && team.rank() >= kFirstEmbeddedWord) {
      own_ = load_word(at_address(source_), size_, team.rank() - kFirstEmbeddedWord);
    }
  }

  template <class Group>
  WV_HOST_DEVICE WV_INLINE void stage(const Group& group, const QueueHandle& queue,
                                      Word slot) const {
    if (carriage_ != Carriage::staged) return;
    std::byte* to = queue.lane_host->payloads[slot % kSlots].bytes + source_ % 16;
    copy<Source::caller>(group.rank(), group.size(), to, at_address(source_), size_);
  }

  template <class Team>
  WV_HOST_DEVICE WV_INLINE void store(const Team& team, const QueueHandle& queue, Word ticket,
                                      Word slot) {
    DescriptorEntry& to = queue.lane_host->descriptors[slot % kSlots];
    const Word lap = DescriptorEntry::lap(slot, kSlots);
    if (team.size() < kWords) {
      entry_.words[0] |= low_half(ticket);
      entry_.words[1] |= join(queue.number, 0);
      entry_.seal(lap);
      if (team.rank() == 0) entry_.store(to);
      return;
    }
    // As `seal` does, with word 0 taking the top bits of the others in their order.
    const std::uint32_t tops = team.ballot((own_ & DescriptorEntry::kTop) != 0);
    if (team.rank() == 0) own_ |= join(reversed(tops & low_bits(kWords)), low_half(ticket));
    if (team.rank() == 1) own_ |= join(queue.number, 0);
    if (team.rank() < kWords)
      publish(to.words + team.rank(), (own_ & ~DescriptorEntry::kTop) | lap);
  }

 private:
  static constexpr std::uint32_t kWords = 16;
  DescriptorEntry entry_;
  Word own_ = 0;
  Word source_;
  std::uint32_t size_;
  Carriage carriage_;
};

/// Opens the gate of `count` slots that follow `slot`. With none, it just gives that slot back.
template <class Team>
WV_HOST_DEVICE WV_INLINE void store_gate(const Team& team, const QueueHandle& queue, Word ticket,
                                         Word slot, std::uint32_t count) {
  Descriptor gate;
  gate.kind = DescriptorKind::gate;
  gate.size = count;
  Draft draft(gate);
  draft.prepare(team);
  draft.store(team, queue, ticket, slot);
}

template <class Team>
WV_HOST_DEVICE WV_INLINE Status wait_for_slots(const Team& team, const QueueHandle& queue, Word end,
                                               Word released) {
  if (team.ballot(end > released + kSlots) == 0) return Status::ok;
  return wait_as_team(team, queue, Goal::slots, &queue.gpu->lanes[queue.lane].released.value,
                      end - kSlots,
                      queue.timeout > kLeastSlotTimeout ? queue.timeout : kLeastSlotTimeout);
}

/// No slot is held while the queue is full, so a full queue never holds up its lane. Either wait is
/// for earlier posts alone, so posts cannot wait for each other in a circle.
template <class Team>
WV_HOST_DEVICE WV_INLINE Run reserve(const Team& team, const QueueHandle& queue, bool receive,
                                     std::uint32_t tickets, std::uint32_t slots) {
  QueueState& state = *queue.state;
  LaneState& lane = queue.gpu->lanes[queue.lane];
  // A team's single post takes its slot in the same trip as its ticket, and gives it back if the
  // queue turns out to be full. Single threads come in crowds that would flood the ring that way.
  const bool eager = slots == 1 && team.size() > 1;
  Word completed = peek_credit(&state.completed.value);
  const Word released = peek_credit(&lane.released.value);
  const Word received = receive ? peek_credit(&state.received) : 0;
  Run run;
  if (team.rank() == 0) {
    run.ticket = add_to(receive ? &state.receives_posted : &state.posted, tickets);
    if (eager) run.slot = add_to(&lane.reserved, slots);
  }
  completed = team.broadcast(completed);
  run = {team.broadcast(run.ticket), team.broadcast(run.slot), tickets, failure_in(completed)};

  const Word end = run.ticket + tickets;
  const Word depth = receive ? queue.receive_depth : queue.depth;
  const bool full = end > (receive ? team.broadcast(received) : completed >> 8) + depth;
  if (eager) {
    if (const Status status = wait_for_slots(team, queue, run.slot + 1, released);
        status != Status::ok) {
      run.status = status;
      return run;
    }
    if (run.status == Status::ok && !full) return run;
    store_gate(team, queue, 0, run.slot, 0);
  }
  if (run.status == Status::ok && full) {
    run.status = wait_as_team(team, queue, receive ? Goal::receive_room : Goal::room,
                              receive ? &state.received : &state.completed.value,
                              receive ? end - depth : completion_word(end - depth),
                              receive ? queue.timeout : queue.room_timeout);
  }
  if (run.status != Status::ok) return run;
  run.slot = team.broadcast(team.rank() == 0 ? add_to(&lane.reserved, slots) : 0);
  run.status = wait_for_slots(team, queue, run.slot + slots, released);
  return run;
}

template <class Group>
WV_HOST_DEVICE WV_INLINE Ticket post_descriptor(const Group& group, const QueueHandle& queue,
                                                const Descriptor& descriptor) {
  if (queue.state == nullptr) return {0, Status::closed};
  group.sync();  // Any thread of the group may have written the source.
  Draft draft(descriptor);
  Run run;
  if (group.leads()) {
    draft.prepare(group.team());  // Its loads are in flight together with those of `reserve`.
    run = reserve(group.team(), queue, descriptor.kind == DescriptorKind::receive, 1, 1);
  }
  run = group.share(run);
  if (run.status != Status::ok) return {run.ticket + 1, run.status};

  if (draft.needs_fence()) {
    draft.stage(group, queue, run.slot);
    group.sync();
    if (group.leads()) release_to_host();
  }
  if (group.leads()) draft.store(group.team(), queue, run.ticket, run.slot);
  group.sync();  // An inline source is free again.
  return {run.ticket + 1, refusal_in(descriptor), issuer_of(queue.number, true)};
}

template <class Group>
WV_HOST_DEVICE WV_INLINE Ticket post(const Group& group, const QueueHandle& queue,
                                     const Operation& operation) {
  return post_descriptor(group, queue, Draft::plan(operation));
}

template <class Group>
WV_HOST_DEVICE WV_INLINE ReceiveTicket post_receive(const Group& group, const QueueHandle& queue,
                                                    const Span& to) {
  const Ticket ticket = post_descriptor(group, queue, describe_receive(to));
  return {ticket.number, to.valid() ? ticket.status : Status::out_of_range, ticket.issuer};
}

/// A batch has one slot more than it has operations: the first is its gate.
template <class Group>
WV_HOST_DEVICE WV_INLINE Run reserve_batch(const Group& group, const QueueHandle& queue,
                                           std::uint32_t count) {
  Run run;
  if (queue.state == nullptr || count > kMaxBatchSize || count > queue.depth) {
    const Ticket ticket = post_descriptor(group, queue, refusal(Status::too_large));
    run.ticket = ticket.number;
    run.status = ticket.status;
    return run;
  }
  if (group.leads()) run = reserve(group.team(), queue, false, count, count + 1);
  return group.share(run);
}

template <class Group>
WV_HOST_DEVICE WV_INLINE void fill(const Group& group, const QueueHandle& queue, const Run& run,
                                   std::uint32_t index, const Operation& operation) {
  if (run.status != Status::ok) return;
  if (index >= run.count) {
    publish(&queue.host->abandoned, static_cast<Word>(Status::out_of_range));
    return;
  }
  group.sync();
  Draft draft(Draft::plan(operation));
  const Word slot = run.slot + 1 + index;
  draft.stage(group, queue, slot);
  if (group.leads()) {
    draft.prepare(group.team());
    draft.store(group.team(), queue, run.ticket + index, slot);
  }
  group.sync();
}

template <class Group>
WV_HOST_DEVICE WV_INLINE Ticket commit(const Group& group, const QueueHandle& queue,
                                       const Run& run) {
  group.sync();
  if (run.status == Status::ok && group.leads()) {
    release_to_host();
    store_gate(group.team(), queue, run.ticket, run.slot, run.count);
  }
  return {run.ticket + run.count, run.status, issuer_of(queue.number, true)};
}

}  // namespace wv::detail
