// Batches. Their slots are the lane's, or, where the queue has mapped memory, notes in GPU memory:
// slots are filled in any order, so only the commit can tell which may go directly, and together.
#pragma once

#include <cstdint>

#include "warpverbs/detail/direct.hpp"
#include "warpverbs/detail/post.hpp"

namespace wv::detail {

/// Nanoseconds. Pages are held briefly, and one batch through the NIC takes later ones with it.
inline constexpr Word kPagePatience = 1'000'000;
/// Up to this size each thread of a wave copies its own write.
inline constexpr std::uint32_t kLongestOwnCopy = 256;

/// The bits, from bit 0, of the pages that `count` notes fill.
WV_HOST_DEVICE constexpr Word pages_for(std::uint32_t count) {
  return ~Word{0} >> (64 - (count + NoteStore::kNotesInPage - 1) / NoteStore::kNotesInPage);
}

/// The address of `count` notes, or zero if the batch had better go to the NIC.
template <class = void>
WV_HOST_DEVICE WV_OUT_OF_LINE Word take_notes(DirectTable* table, QueueState* state,
                                              const QueueHost* host, std::uint32_t count) {
  const Word has_mappings = peek_credit(&table->has_mappings);
  const Word posted = peek(&state->posted);
  const Word completed = peek(&state->completed.value);
  if (has_mappings == 0) return 0;
  if (completed != completion_word(posted) && !catch_up(state, host, posted, 0)) return 0;
  NoteStore& store = *table->store;
  const Word pages = pages_for(count);
  std::uint32_t stride = 1;
  while (stride * NoteStore::kNotesInPage < count) stride *= 2;
  const Word start = nanoseconds_now();
  // Batches that start together must not all try the same pages.
  for (auto dice = low_half(start) + thread_number(); nanoseconds_now() - start < kPagePatience;) {
    dice = dice * 2'654'435'761U + 1;
    const std::uint32_t page = (dice >> 16) * stride % (NoteStore::kShelves * 64);
    Word* taken = &store.taken[page / 64];
    const Word wanted = pages << page % 64;
    const Word before = set_bits(taken, wanted);
    if ((before & wanted) == 0) {
      return reinterpret_cast<Word>(store.notes + std::size_t{page} * NoteStore::kNotesInPage);
    }
    if ((wanted & ~before) != 0) clear_bits(taken, wanted & ~before);
    pause_for(100);
  }
  return 0;
}

WV_HOST_DEVICE inline void give_back_notes(NoteStore& store, const Note* notes,
                                           std::uint32_t count) {
  const auto page = static_cast<std::uint32_t>(notes - store.notes) / NoteStore::kNotesInPage;
  release_to_gpu();
  clear_bits(&store.taken[page / 64], pages_for(count) << page % 64);
}

WV_HOST_DEVICE constexpr bool may_join_wave(const Descriptor& operation) {
  return may_go_directly(operation) && operation.operation == OperationKind::write &&
         operation.size != 0 && operation.size <= kBufferPayload && !operation.fence &&
         !writes_one_word(operation);
}

/// Whether two writes may land together, with the first one's signal put off until the second's.
WV_HOST_DEVICE constexpr bool may_follow(const Descriptor& first, const Descriptor& second) {
  if (first.remote_address + first.size > second.remote_address) return false;
  return first.signal_action == SignalAction::none ||
         (first.signal_action == second.signal_action &&
          first.signal_address == second.signal_address &&
          first.signal_address + 7 - second.remote_address >= second.size + Word{7});
}

/// A team carries out the first few notes together, one for each thread, if they are short writes
/// at rising addresses. Returns how many.
template <class Team>
WV_HOST_DEVICE WV_INLINE std::uint32_t post_wave(const Team& team, const QueueHandle& queue,
                                                 const Note* notes, std::uint32_t count) {
  const std::uint32_t rank = team.rank();
  const Descriptor own = notes[rank < count ? rank : 0].descriptor;
  const bool joins = rank < count && may_join_wave(own) &&
                     (rank == 0 || may_follow(notes[rank - 1].descriptor, own));
  const std::uint32_t joined = lowest_bit(~Word{team.ballot(joins)});
  if (joined == 0) return 0;
  Passage passage(Solo{});
  const bool admitted = rank < joined && passage.enter(queue, own, 0);
  const std::uint32_t wave = lowest_bit(~Word{team.ballot(admitted)});
  const bool in_wave = rank < wave;
  if (in_wave && own.size <= kLongestOwnCopy) {
    copy_across(0, 1, passage.remote(), own.local_address, own.size);
  }
  WV_NO_UNROLL
  for (std::uint32_t left = team.ballot(in_wave && own.size > kLongestOwnCopy); left != 0;
       left &= left - 1) {
    const std::uint32_t owner = lowest_bit(left);
    copy_across(rank, team.size(), team.broadcast(passage.remote(), owner),
                team.broadcast(own.local_address, owner),
                low_half(team.broadcast(own.size, owner)));
  }
  team.sync();
  if (in_wave) passage.fence();
  team.sync();
  const bool signals = in_wave && own.signal_action != SignalAction::none;
  if (signals && (own.signal_action == SignalAction::add || rank == wave - 1)) {
    passage.signal(own.signal_action, own.signal_value);
    passage.fence();
  }
  passage.leave();
  team.sync();
  return wave;
}

/// Carries out as many notes as it can, in order, and gives the NIC the rest as one batch.
template <class Group>
WV_HOST_DEVICE WV_OUT_OF_LINE Ticket commit_notes(Group group, QueueHandle queue, const Note* notes,
                                                  std::uint32_t count) {
  const auto team = group.team();
  std::uint32_t done = 0;
  WV_NO_UNROLL
  while (done < count && !notes->misfilled) {
    const std::uint32_t wave =
        group.share(group.leads() ? post_wave(team, queue, notes + done, count - done) : 0);
    done += wave;
    if (wave != 0) continue;
    const Descriptor operation = notes[done].descriptor;
    const bool blank = operation.is_inline && operation.size == 0 && !operation.has_immediate &&
                       operation.operation == OperationKind::write &&
                       operation.signal_action == SignalAction::none;
    if (!blank && !post_directly(group, queue, operation, patience_for(operation.size))) break;
    ++done;
  }
  Ticket ticket = done_already(queue);
  if (done < count) {
    const Run run = reserve_slots(group, queue, count - done);
    const std::uint32_t teams = Group::kIsBlock ? (group.size() + 31) / 32 : 1;
    WV_NO_UNROLL
    for (std::uint32_t index = Group::kIsBlock ? group.rank() / 32 : 0;
         index < run.count && run.status == Status::ok; index += teams) {
      fill_slot(team, queue, run, index, notes[done + index].descriptor);
    }
    ticket = commit_slots(group, queue, run);
  }
  group.sync();
  if (group.rank() == 0) give_back_notes(*queue.direct->store, notes, count);
  return ticket;
}

template <class Group>
WV_HOST_DEVICE WV_INLINE Run reserve_batch(const Group& group, const QueueHandle& queue,
                                           std::uint32_t count) {
  if (queue.state == nullptr || count > kMaxBatchSize || count > queue.depth) {
    const Ticket ticket =
        post_descriptor(group, queue, false, [] { return refusal(Status::too_large); });
    return {ticket.number, 0, 0, ticket.status};
  }
  if (queue.direct != nullptr && count != 0) {
    const Word notes = group.share(group.team().broadcast(
        group.rank() == 0 ? take_notes(queue.direct, queue.state, queue.host, count) : 0));
    if (notes != 0) {
      WV_NO_UNROLL
      for (std::uint32_t index = group.rank(); index < count; index += group.size()) {
        Note& note = at_address<Note>(notes)[index];
        note.descriptor = Descriptor();
        note.descriptor.is_inline = true;
        note.misfilled = false;
      }
      group.sync();
      return {0, notes, count, Status::ok, true};
    }
  }
  return reserve_slots(group, queue, count);
}

template <class Group>
WV_HOST_DEVICE WV_INLINE void fill_note(const Group& group, Note& note, Descriptor descriptor) {
  if (descriptor.is_inline && descriptor.size != 0) {
    const Word kept = reinterpret_cast<Word>(note.payload.bytes) + descriptor.local_address % 16;
    copy_across(group.rank(), group.size(), kept, descriptor.local_address, descriptor.size);
    descriptor.local_address = kept;
  }
  if (group.rank() == 0) note.descriptor = descriptor;
}

template <class Group>
WV_HOST_DEVICE WV_INLINE void fill(const Group& group, const QueueHandle& queue, const Run& run,
                                   std::uint32_t index, const Operation& operation) {
  if (run.status != Status::ok) return;
  if (index >= run.count) {
    publish(&queue.host->abandoned, static_cast<Word>(Status::out_of_range));
    if (run.in_notes) at_address<Note>(run.slot)->misfilled = true;
    return;
  }
  group.sync();
  if (run.in_notes) {
    fill_note(group, at_address<Note>(run.slot)[index], Draft::plan(operation));
  } else {
    fill_slot(group, queue, run, index, Draft::plan(operation));
  }
  group.sync();
}

template <class Group>
WV_HOST_DEVICE WV_INLINE Ticket commit(const Group& group, const QueueHandle& queue,
                                       const Run& run) {
  if (!run.in_notes) return commit_slots(group, queue, run);
  group.sync();
  return commit_notes(group, queue, at_address<Note>(run.slot), run.count);
}

}  // namespace wv::detail
