// How GPU code posts: take tickets from the queue, take slots from the lane, fill the slots.
#pragma once

#include <cstdint>
#include <type_traits>

#include "warpverbs/detail/copy.hpp"
#include "warpverbs/detail/descriptor.hpp"
#include "warpverbs/detail/direct.hpp"
#include "warpverbs/detail/wait.hpp"
#include "warpverbs/operation.hpp"

namespace wv::detail {

/// Reserved tickets, counted from 0, and the slots that go with them.
struct Run {
  Word ticket = 0;
  Word slot = 0;
  std::uint32_t count = 0;
  Status status = Status::ok;
  bool in_notes = false;  ///< It has no tickets yet, and `slot` is the address of its first `Note`.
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
  /// read host and GPUDirect memory itself, and long payloads would hog the lane's slots. The
  /// source of a fenced operation may still be on its way, as the target of an earlier read.
  WV_HOST_DEVICE WV_INLINE static Descriptor plan(const Operation& operation) {
    Descriptor descriptor = describe_operation(operation, kMaxDeviceInlineSize);
    const bool outbound =
        operation.kind == OperationKind::write || operation.kind == OperationKind::send;
    if (descriptor.kind == DescriptorKind::operation && outbound &&
        descriptor.size <= (operation.local.gpu_direct() ? kEmbeddedWords * 8 : kBufferPayload) &&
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
    for (std::uint32_t i = 0; i < kWords; ++i) {
      const Word word = entry_.words[i];  // Read in any case, or the compiler indexes the stack.
      own_ |= i == team.rank() ? word : 0;
    }
    if (embeds && team.rank() >= kFirstEmbeddedWord) {
      own_ = load_word(at_address(source_), size_, team.rank() - kFirstEmbeddedWord);
    }
  }

  template <class Group>
  WV_HOST_DEVICE WV_INLINE void stage(const Group& group, const QueueHandle& queue,
                                      Word slot) const {
    if (carriage_ != Carriage::staged) return;
    std::byte* to = buffer_in(queue, slot);
    constexpr int kInFlight = Group::kCopiesAtOnce > 1 ? 8 : 4;  // The registers are the caller's.
    copy<Source::caller, kInFlight>(group.rank(), group.size(), to, at_address(source_), size_);
  }

#ifdef __CUDACC__
  /// `stage`, `prepare` and `store` for a whole warp whose threads have a draft each. The bus takes
  /// a whole line about as quickly as the 16 bytes that one thread can store.
  __device__ WV_INLINE void fill_together(const QueueHandle& queue, Word ticket, Word slot,
                                          bool is_inline) {
    const Lanes<true> warp(lane_in_warp(), 32);
    const bool staged = carriage_ == Carriage::staged;
    const auto buffer = reinterpret_cast<Word>(buffer_in(queue, slot));
    if (staged && is_inline) stage(Solo{}, queue, slot);  // It may be on the thread's own stack.
    warp.sync();
    WV_NO_UNROLL
    for (std::uint32_t left = warp.ballot(staged && !is_inline); left != 0; left &= left - 1) {
      const std::uint32_t owner = lowest_bit(left);
      copy<Source::caller, 4>(warp.rank(), 32, at_address(warp.broadcast(buffer, owner)),
                              at_address(warp.broadcast(source_, owner)),
                              low_half(warp.broadcast(size_, owner)));
    }
    prepare(Solo{});
    seal(queue, ticket, slot);
    entry_.store_together(&queue.lane_host->descriptors[slot % kSlots], warp.rank());
    warp.sync();  // Each thread's commit must cover what the others stored for it.
  }
#endif

  template <class Team>
  WV_HOST_DEVICE WV_INLINE void store(const Team& team, const QueueHandle& queue, Word ticket,
                                      Word slot) {
    DescriptorEntry& to = queue.lane_host->descriptors[slot % kSlots];
    const Word lap = DescriptorEntry::lap(slot, kSlots);
    if (team.size() < kWords) {
      seal(queue, ticket, slot);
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
  WV_HOST_DEVICE std::byte* buffer_in(const QueueHandle& queue, Word slot) const {
    return queue.lane_host->payloads[slot % kSlots].bytes + source_ % 16;
  }

  WV_HOST_DEVICE WV_INLINE void seal(const QueueHandle& queue, Word ticket, Word slot) {
    entry_.words[0] |= low_half(ticket);
    entry_.words[1] |= join(queue.number, 0);
    entry_.seal(DescriptorEntry::lap(slot, kSlots));
  }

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
WV_HOST_DEVICE WV_INLINE Status wait_for_slots(const Team& team, const QueueHandle& queue,
                                               Word end) {
  const Word* released = &queue.gpu->lanes[queue.lane].released.value;
  if (team.ballot(end > peek_credit(released) + kSlots) == 0) return Status::ok;
  return wait_as_team(team, queue, Goal::slots, released, end - kSlots,
                      queue.timeout > kLeastSlotTimeout ? queue.timeout : kLeastSlotTimeout);
}

/// Takes tickets from the queue and slots from its lane, in two steps, so that the caller can work
/// while the counters are on their way.
///
/// No slot is held while the queue is full, so a full queue never holds up its lane. Either wait is
/// for earlier posts alone, so posts cannot wait for each other in a circle.
template <class Team>
class Reservation {
 public:
  /// A team's single post takes its slot in the same trip as its ticket, and gives it back if the
  /// queue turns out to be full. Single threads come in crowds that would flood the ring that way.
  WV_HOST_DEVICE Reservation(const Team& team, bool receive, std::uint32_t tickets,
                             std::uint32_t slots)
      : team_(team),
        tickets_(tickets),
        slots_(slots),
        receive_(receive),
        eager_(tickets == 1 && slots == 1 && team.size() > 1) {}

  /// The team's first thread draws the ticket, and its second an eager slot.
  WV_HOST_DEVICE WV_INLINE void begin(const QueueHandle& queue) {
    QueueState& state = *queue.state;
    LaneState& lane = queue.gpu->lanes[queue.lane];
    Word* posted = receive_ ? &state.receives_posted : &state.posted;
    if (team_.rank() < (eager_ ? 2U : 1U)) {
      drawn_ = add_to(team_.rank() == 0 ? posted : &lane.reserved, tickets_);
    }
    completed_ = peek_credit(&state.completed.value);
    released_ = peek_credit(&lane.released.value);
    if (receive_) received_ = peek_credit(&state.received);
  }

  WV_HOST_DEVICE WV_INLINE Run finish(const QueueHandle& queue) const {
    const Word ticket_limit =
        receive_ ? received_ + queue.receive_depth : (completed_ >> 8) + queue.depth;
    const Word limit = team_.rank() == 0 ? ticket_limit : released_ + kSlots;
    const bool stopped = failure_in(completed_) != Status::ok || drawn_ + tickets_ > limit;
    bool smooth = team_.ballot(stopped && team_.rank() < (eager_ ? 2U : 1U)) == 0;
    Run run{team_.broadcast(drawn_), eager_ ? team_.broadcast(drawn_, 1) : 0, tickets_};
    bool has_slots = eager_;
    if (smooth && !eager_) {
      run.slot = draw_slots(team_, queue, slots_);
      has_slots = true;
      smooth = team_.ballot(run.slot + slots_ > released_ + kSlots) == 0;
    }
    if (WV_RARELY(!smooth)) {
      run = wait_for_room(team_, queue, run, receive_, slots_, has_slots, eager_);
    }
    return run;
  }

 private:
  WV_HOST_DEVICE WV_INLINE static Word draw_slots(const Team& team, const QueueHandle& queue,
                                                  std::uint32_t slots) {
    Word* reserved = &queue.gpu->lanes[queue.lane].reserved;
    return team.broadcast(team.rank() == 0 ? add_to(reserved, slots) : 0);
  }

  WV_HOST_DEVICE WV_INLINE static Run wait_for_room(const Team& team, const QueueHandle& queue,
                                                    Run run, bool receive, std::uint32_t slots,
                                                    bool has_slots, bool eager) {
    if (has_slots) {
      run.status = wait_for_slots(team, queue, run.slot + slots);
      if (run.status != Status::ok || !eager) return run;
    }
    QueueState& state = *queue.state;
    const Word completed = team.broadcast(peek_credit(&state.completed.value));
    const Word done = receive ? team.broadcast(peek_credit(&state.received)) : completed >> 8;
    const Word end = run.ticket + run.count;
    const Word depth = receive ? queue.receive_depth : queue.depth;
    const bool full = end > done + depth;
    run.status = failure_in(completed);
    if (has_slots) {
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
    run.slot = draw_slots(team, queue, slots);
    run.status = wait_for_slots(team, queue, run.slot + slots);
    return run;
  }

  Team team_;
  Word drawn_ = 0;
  Word completed_ = 0;
  Word released_ = 0;
  Word received_ = 0;
  std::uint32_t tickets_;
  std::uint32_t slots_;
  bool receive_;
  bool eager_;
};

/// `describe` gives the descriptor, and is called while the reservation is on its way.
template <class Group, class Describe>
WV_HOST_DEVICE WV_INLINE Ticket post_descriptor(const Group& group, const QueueHandle& queue,
                                                bool receive, const Describe& describe) {
  if (WV_RARELY(queue.state == nullptr)) return {0, Status::closed};
  group.sync();  // Any thread of the group may have written the source.
  Reservation reservation(group.team(), receive, 1, 1);
  if (group.leads()) reservation.begin(queue);
  const Descriptor descriptor = describe();
  Draft draft(descriptor);
  Run run;
  if (group.leads()) {
    draft.prepare(group.team());
    run = reservation.finish(queue);
  }
  // The leading team needs no help with a payload that is in the descriptor.
  const bool embedded = !draft.needs_fence();
  if (embedded && group.leads() && run.status == Status::ok) {
    draft.store(group.team(), queue, run.ticket, run.slot);
  }
  run = group.share(run);
  if (run.status != Status::ok) return {run.ticket + 1, run.status};

  if (!embedded) {
    draft.stage(group, queue, run.slot);
    group.sync();  // After this an inline source is free again.
    if (group.leads()) {
      release_to_host();
      draft.store(group.team(), queue, run.ticket, run.slot);
    }
  }
  return {run.ticket + 1, refusal_in(descriptor), issuer_of(queue.number, true)};
}

template <class Group>
WV_HOST_DEVICE WV_INLINE Ticket post(const Group& group, const QueueHandle& queue,
                                     const Operation& operation) {
  if (queue.direct != nullptr && operation.check() == Status::ok) {
    const Descriptor descriptor = Draft::plan(operation);
    if (is_lone_word(descriptor)
            ? post_word_directly(group, queue, descriptor)
            : post_directly(group, queue, descriptor, patience_for(descriptor.size))) {
      return done_already(queue);
    }
  }
  return post_descriptor(group, queue, false, [&operation] { return Draft::plan(operation); });
}

template <class Group>
WV_HOST_DEVICE WV_INLINE ReceiveTicket post_receive(const Group& group, const QueueHandle& queue,
                                                    const Span& to) {
  const Ticket ticket = post_descriptor(group, queue, true, [&to] { return describe_receive(to); });
  return {ticket.number, to.valid() ? ticket.status : Status::out_of_range, ticket.issuer};
}

/// A batch has one slot more than it has operations: the first is its gate.
template <class Group>
WV_HOST_DEVICE WV_INLINE Run reserve_slots(const Group& group, const QueueHandle& queue,
                                           std::uint32_t count) {
  Run run;
  if (group.leads()) {
    Reservation reservation(group.team(), false, count, count + 1);
    reservation.begin(queue);
    run = reservation.finish(queue);
  }
  return group.share(run);
}

template <class Group>
WV_HOST_DEVICE WV_INLINE void fill_slot(const Group& group, const QueueHandle& queue,
                                        const Run& run, std::uint32_t index,
                                        const Descriptor& descriptor) {
  Draft draft(descriptor);
  const Word slot = run.slot + 1 + index;
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<Group, Solo>) {
    if (__activemask() == ~0U) {
      return draft.fill_together(queue, run.ticket + index, slot, descriptor.is_inline);
    }
  }
#endif
  draft.stage(group, queue, slot);
  if (group.leads()) {
    draft.prepare(group.team());
    draft.store(group.team(), queue, run.ticket + index, slot);
  }
}

template <class Group>
WV_HOST_DEVICE WV_INLINE Ticket commit_slots(const Group& group, const QueueHandle& queue,
                                             const Run& run) {
  group.sync();
  if (run.status == Status::ok && group.leads()) {
    release_to_host();
    store_gate(group.team(), queue, run.ticket, run.slot, run.count);
  }
  return {run.ticket + run.count, run.status, issuer_of(queue.number, true)};
}

}  // namespace wv::detail
