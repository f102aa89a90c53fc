// Operations that a kernel carries out itself, in a peer's mapped memory.
//
// One is complete when its post returns, so it takes no ticket and no slot. It is begun only if all
// that kernels gave the NIC on that queue has completed, which keeps the order. Whatever fails a
// check here goes to the NIC, which finds the same fault and reports it.
#pragma once

#include <cstdint>
#include <type_traits>

#include "warpverbs/detail/copy.hpp"
#include "warpverbs/detail/passage.hpp"

namespace wv::detail {

/// Such a write lands whole, and follows everything before it.
WV_HOST_DEVICE constexpr bool writes_one_word(const Descriptor& operation) {
  return operation.operation == OperationKind::write && operation.size == 8 &&
         operation.remote_address % 8 == 0;
}

WV_HOST_DEVICE WV_INLINE Word load_aligned(Word address) {
  return WV_ON_GPU_ELSE(*at_address<const Word>(address), load_word(at_address(address), 8, 0));
}

/// An atomic, or a write of one word whose source could not be loaded early.
WV_HOST_DEVICE WV_INLINE void act_on_word(const Descriptor& operation, Word* word) {
  if (operation.operation == OperationKind::write) {
    return publish(word, load_word(at_address(operation.local_address), 8, 0));
  }
  const Word old = operation.operation == OperationKind::fetch_add
                       ? add_to_shared(word, operation.operand)
                       : swap_if(word, operation.compare, operation.operand);
  if (!operation.discards_result) store_words<1>(at_address(operation.local_address), &old, 8);
}

/// The ticket of an operation that is complete, as are all before it.
WV_HOST_DEVICE inline Ticket done_already(const QueueHandle& queue) {
  return {0, Status::ok, issuer_of(queue.number, true)};
}

/// `post_directly`, for a group whose leading team can make a `Passage`.
template <class Group>
WV_HOST_DEVICE WV_INLINE bool carry_out(const Group& group, const QueueHandle& queue,
                                        const Descriptor& operation, Word patience) {
  const auto team = group.team();
  const bool reads = operation.operation == OperationKind::read;
  const bool writes = operation.operation == OperationKind::write;
  // A word for each thread can be loaded along with the checks, if it is known to be in GPU memory.
  const bool early = writes && operation.carriage != Carriage::reference && !operation.fence &&
                     operation.size <= 8 * (group.size() < 32 ? group.size() : 32) &&
                     (operation.local_address | operation.remote_address | operation.size) % 8 == 0;
  const bool copies =
      operation.size != 0 && !early && (reads || (writes && !writes_one_word(operation)));
  Passage passage(team);
  Word remote = 0;
  if (group.leads()) {
    const bool has_word = early && team.rank() * 8 < operation.size;
    Word word = 0;
    if (has_word) word = load_aligned(operation.local_address + Word{team.rank()} * 8);
    if (passage.enter(queue, operation, patience)) {
      remote = team.broadcast(passage.remote()) | (operation.size == 0 ? 1 : 0);  // Never zero.
      if (has_word) publish(at_address<Word>(remote) + team.rank(), word);
      if (!early && operation.size != 0) {
        // It hands over what came before an atomic, and keeps a read from a stale cache line.
        if (!writes || operation.fence) passage.fence();
        if (!copies && team.rank() == 0) act_on_word(operation, at_address<Word>(remote));
      }
    } else {
      passage.leave();
    }
  }
  remote = group.share(remote);
  if (remote == 0) return false;
  if (copies) {
    copy_across(group.rank(), group.size(), reads ? operation.local_address : remote,
                reads ? remote : operation.local_address, operation.size);
    group.sync();
  }
  if (group.leads()) {
    passage.fence();
    if (operation.signal_action != SignalAction::none) {
      passage.signal(operation.signal_action, operation.signal_value);
      team.sync();
      passage.fence();
    }
    passage.leave();
  }
  group.sync();
  return true;
}

template <class = void>
WV_HOST_DEVICE WV_OUT_OF_LINE bool carry_out_alone(QueueHandle queue, Descriptor operation,
                                                   Word patience) {
  return carry_out(Solo(), queue, operation, patience);
}

/// Whether it is an inline write of one aligned word, and nothing more.
WV_HOST_DEVICE constexpr bool is_lone_word(const Descriptor& operation) {
  return may_go_directly(operation) && writes_one_word(operation) && operation.is_inline &&
         operation.local_address % 8 == 0 && !operation.fence &&
         operation.signal_action == SignalAction::none;
}

/// `post_directly` for a lone word. One thread checks and stores, so no vote lies between the two.
template <class Group>
WV_HOST_DEVICE WV_INLINE bool post_word_directly(const Group& group, const QueueHandle& queue,
                                                 const Descriptor& operation) {
  group.sync();  // Any thread of the group may have written the source.
  bool done = false;
  // An atomic at an address that seems common to the warp would be wrapped in votes and shuffles.
  DirectTable* table = queue.direct + (group.size() > 1 ? disguised(group.rank()) : 0);
  if (group.rank() == 0) {
    Stay stay;
    stay.begin(*table, operation, Stay::kRemote);
    const Word posted = peek(&queue.state->posted);
    const Word completed = peek_credit(&queue.state->completed.value);
    const Word word = load_aligned(operation.local_address);
    const bool allowed = stay.judge();
    done = allowed && completed == completion_word(posted);
    // Two stores, so that the usual one has no branch before it.
    if (done) publish(at_address<Word>(stay.mapped()), word);
    if (WV_RARELY(!done && allowed) && catch_up(queue.state, queue.host, posted, 0)) {
      publish(at_address<Word>(stay.mapped()), word);
      done = true;
    }
    if (done) fence_towards(stay.is_far());
    stay.end();
  }
  return group.share(group.team().ballot(done) != 0);
}

/// Carries the operation out, or else does nothing and returns false. The queue has a table.
template <class Group>
WV_HOST_DEVICE WV_INLINE bool post_directly(const Group& group, const QueueHandle& queue,
                                            const Descriptor& operation, Word patience) {
  // Less than a warp copies more slowly than the NIC.
  const bool too_long = WV_ON_GPU_ELSE(group.size() < 32, false) && operation.size > kBufferPayload;
  if (!may_go_directly(operation) || too_long) return false;
  group.sync();  // Any thread of the group may have written the source.
  if constexpr (!std::is_same_v<Group, Solo>) {
    if (WV_RARELY(group.size() < Stay::kRoles)) {
      const bool done = group.rank() == 0 && carry_out_alone(queue, operation, patience);
      return group.share(group.team().ballot(done) != 0);
    }
  }
  return carry_out(group, queue, operation, patience);
}

}  // namespace wv::detail
