// How a kernel runs a sequence. Like the rings' code, it also runs on one CPU thread.
#pragma once

#include <cstdint>

#include "gpu/steps.hpp"
#include "warpverbs/detail/post.hpp"
#include "warpverbs/detail/queue_waits.hpp"
#include "warpverbs/device_counter.hpp"

namespace wv::gpu {

template <class Group, class Program>
class StepRunner {
  using Descriptor = detail::Descriptor;
  using Goal = detail::Goal;
  using QueueHandle = detail::QueueHandle;
  using Word = detail::Word;

 public:
  WV_HOST_DEVICE StepRunner(const Group& group, const Program& program)
      : group_(group), program_(program), warp_(Group::kIsBlock ? group.rank() / 32 : 0) {}

  WV_HOST_DEVICE WV_INLINE void run() const {
    WV_NO_UNROLL
    for (std::uint32_t index = 0; index < program_.cell_count;) {
      const Step& step = program_.cells[index];
      const QueueHandle& queue = program_.queues[step.queue];
      if (step.kind <= StepKind::receive) {
        post(index, queue);
        index += step.run_cells;
        if (step.joins) group_.sync();
        continue;
      }
      ++index;
      if (step.kind == StepKind::set) {
        set(step);
      } else if (step.kind == StepKind::add) {
        detail::add_to_counter(group_, detail::at_address<Word>(step.word()), step.value());
      } else if (const Status status = wait(step, queue); WV_RARELY(status != Status::ok)) {
        fail(step, status);
        return;
      }
    }
  }

 private:
  /// What is left of a run for the NIC.
  struct Rest {
    std::uint32_t first = 0;
    std::uint32_t slots = 0;
  };

  /// Carries out the run's steps in the peer's mapped memory, up to the first that cannot be.
  template <class Poster>
  WV_HOST_DEVICE WV_INLINE Rest go_directly(const Poster& poster, std::uint32_t first,
                                            const QueueHandle& queue) const {
    Rest rest{first, program_.cells[first].run_slots};
    WV_NO_UNROLL
    while (queue.direct != nullptr && rest.slots != 0) {
      const Descriptor descriptor = whole(rest.first);
      if (!detail::post_directly(poster, queue, descriptor, detail::patience_for(descriptor.size)))
        break;
      rest.slots -= slots_for(descriptor);
      rest.first += program_.cells[rest.first].cells;
    }
    return rest;
  }

  WV_HOST_DEVICE WV_INLINE void post(std::uint32_t index, const QueueHandle& queue) const {
    const Step& step = program_.cells[index];
    if constexpr (Group::kIsBlock) {
      if (step.warp == Step::kWholeGroup)
        return post_run(group_, go_directly(group_, index, queue), queue);
      if (step.warp != warp_) return;
    }
    const Rest rest = go_directly(group_.team(), index, queue);
    if (rest.slots == 0) return;
    if (step.run_slots > 1) return post_run(group_.team(), rest, queue);
    // Its bytes then travel while the descriptor is being made.
    if (step.descriptor.carriage == detail::Carriage::embedded && !step.descriptor.is_inline) {
      detail::prefetch(step.descriptor.local_address);
    }
    const bool receives = step.kind == StepKind::receive;
    const Ticket ticket =
        detail::post_descriptor(group_.team(), queue, receives, [&] { return part(index, 0); });
    if (receives && step.word() != 0 && group_.team().rank() == 0) {
      *detail::at_address<ReceiveTicket>(step.word()) = {ticket.number, ticket.status,
                                                         ticket.issuer};
    }
  }

  WV_HOST_DEVICE WV_INLINE Descriptor whole(std::uint32_t index) const {
    Descriptor descriptor = program_.cells[index].descriptor;
    if (descriptor.is_inline) {
      descriptor.local_address = reinterpret_cast<Word>(&program_.cells[index + 1]);
    }
    return descriptor;
  }

  /// The descriptor for slot `number` of a step. Only the last carries the signal.
  WV_HOST_DEVICE WV_INLINE Descriptor part(std::uint32_t index, std::uint32_t number) const {
    Descriptor descriptor = whole(index);
    if (descriptor.carriage != detail::Carriage::staged) return descriptor;
    const std::uint32_t offset = number * detail::kBufferPayload;
    descriptor.local_address += offset;
    descriptor.remote_address += offset;
    descriptor.size -= offset;
    if (descriptor.size > detail::kBufferPayload) {
      descriptor.size = detail::kBufferPayload;
      descriptor.signal_action = SignalAction::none;
    }
    return descriptor;
  }

  /// The warps of `poster` fill the slots in turn.
  template <class Poster>
  WV_HOST_DEVICE WV_INLINE void post_run(const Poster& poster, Rest rest,
                                         const QueueHandle& queue) const {
    if (rest.slots == 0) return;
    const detail::Run run = detail::reserve_slots(poster, queue, rest.slots);
    if (run.status != Status::ok) return;
    const std::uint32_t stride = Poster::kIsBlock ? Program::kWarps : 1;
    std::uint32_t index = rest.first;
    std::uint32_t start = 0;  // The first slot of that step.
    WV_NO_UNROLL
    for (std::uint32_t slot = Poster::kIsBlock ? warp_ : 0; slot < run.count; slot += stride) {
      while (slot >= start + slots_for(program_.cells[index].descriptor)) {
        start += slots_for(program_.cells[index].descriptor);
        index += program_.cells[index].cells;
      }
      detail::fill_slot(poster.team(), queue, run, slot, part(index, slot - start));
    }
    detail::commit_slots(poster, queue, run);
  }

  WV_HOST_DEVICE WV_INLINE void set(const Step& step) const {
    group_.sync();
    if (group_.rank() != 0) return;
    detail::release_to_host();
    detail::publish(detail::at_address<Word>(step.word()), step.value());
  }

  WV_HOST_DEVICE WV_INLINE Status wait(const Step& step, const QueueHandle& queue) const {
    detail::QueueState& state = *queue.state;
    const auto team = group_.team();
    Goal goal = Goal::signal;
    Word* word = detail::at_address<Word>(step.word());
    Word target = step.value();
    Status status = Status::ok;
    if (WV_RARELY(step.kind != StepKind::wait_signal && step.kind != StepKind::consume)) {
      goal = Goal::receive;
      word = &state.received;
      group_.sync();
      if (step.kind == StepKind::inherit) {
        return group_.share(
            detail::failure_in(team.broadcast(detail::peek(&state.completed.value))));
      }
      if (step.kind == StepKind::wait_all) {
        goal = Goal::completion;
        word = &state.completed.value;
        target = detail::completion_word(team.broadcast(detail::peek(&state.posted)));
      } else if (step.kind == StepKind::wait_receives) {
        target = team.broadcast(detail::peek(&state.receives_posted));
      } else {
        const ReceiveTicket ticket = *detail::at_address<const ReceiveTicket>(step.word());
        status = detail::check_ticket(ticket, detail::issuer_of(queue.number, true));
        target = ticket.number;
      }
    }
    if (status == Status::ok) status = wait_until(queue, goal, word, target, step.timeout());
    if (step.kind == StepKind::consume && status == Status::ok) {
      if (group_.rank() == 0) detail::add_to_shared(word, 0 - target);
      team.sync();  // Any of its threads may be the next to look.
    }
    if (WV_RARELY(step.kind == StepKind::wait_receive && step.result() != 0)) {
      Received received;
      received.status = status;
      if (status == Status::ok && target != 0) received = detail::result_of(group_, queue, target);
      if (group_.rank() == 0) *detail::at_address<Received>(step.result()) = received;
      status = received.status;
    }
    return status;
  }

  /// As `detail::wait_until`, but some of the other warps poll the sequence's other lanes.
  WV_HOST_DEVICE WV_INLINE Status wait_until(const QueueHandle& queue, Goal goal, const Word* word,
                                             Word target, Word timeout) const {
    const QueueHandle* home = nullptr;
    if (warp_ != 0 && warp_ <= program_.home_count) {
      home = &program_.queues[program_.homes[warp_ - 1]];
    }
    const bool polls = home != nullptr && home->lane != queue.lane;
    return detail::wait_until(
        group_, queue, goal, word, target, timeout,
        polls ? detail::Home{home->lane, home->lane_host, word, target} : detail::Home{});
  }

  /// A refusal fails a queue in its turn, so that nothing posted later leaves. Waiting for it lets
  /// the host, and the stream's later waits, see the failure as soon as this kernel has ended.
  WV_HOST_DEVICE WV_INLINE void fail(const Step& step, Status cause) const {
    if (!group_.leads()) return;
    const auto team = group_.team();
    const Status own = cause == Status::timeout ? Status::stream_timeout : cause;
    WV_NO_UNROLL
    for (std::uint32_t index = 0; index < program_.queue_count; ++index) {
      const QueueHandle& queue = program_.queues[index];
      const Ticket ticket = detail::post_descriptor(team, queue, false, [&] {
        return detail::refusal(index == step.queue ? own : Status::stream_aborted);
      });
      detail::wait_as_team(team, queue, Goal::completion, &queue.state->completed.value,
                           detail::completion_word(ticket.number), queue.room_timeout);
    }
  }

  Group group_;
  const Program& program_;
  std::uint32_t warp_;
};

/// Slice `index` of a long step. With known bounds the slices cannot fail apart.
template <class Group>
WV_HOST_DEVICE WV_INLINE void run_slice(const Group& group, const LongStep& step,
                                        std::uint32_t index) {
  detail::Descriptor slice = step.descriptor;
  const std::uint32_t offset = index * step.slice;
  slice.local_address += offset;
  slice.remote_address += offset;
  slice.size = slice.size - offset < step.slice ? slice.size - offset : step.slice;
  if (!detail::post_directly(group, step.queue, slice,
                             detail::patience_for(step.descriptor.size))) {
    detail::post_descriptor(group, step.queue, false, [&] { return slice; });
  }
}

}  // namespace wv::gpu
