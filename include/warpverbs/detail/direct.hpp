// Operations that a kernel carries out itself, in a peer's mapped memory.
//
// One is complete when its post returns, so it takes no ticket and no slot. It is begun only if all
// that kernels gave the NIC on that queue has completed, which keeps the order. Whatever fails a
// check here goes to the NIC, which finds the same fault and reports it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "warpverbs/detail/copy.hpp"
#include "warpverbs/detail/direct_table.hpp"
#include "warpverbs/detail/wait.hpp"

namespace wv::detail {

#ifdef __CUDA_ARCH__

/// Copies the whole units in the middle, with many loads in flight, and the odd bytes round them.
template <class Unit, std::uint32_t kInFlight>
__device__ WV_INLINE void copy_in_units(std::uint32_t rank, std::uint32_t threads, std::byte* to,
                                        const std::byte* from, std::uint32_t size) {
  constexpr std::uint32_t kUnit = sizeof(Unit);
  const std::uint32_t head = min(size, low_half(0 - reinterpret_cast<Word>(to)) % kUnit);
  const std::uint32_t units = (size - head) / kUnit;
  WV_NO_UNROLL
  for (std::uint32_t i = rank; i < size - units * kUnit; i += threads) {
    const std::uint32_t at = i < head ? i : i + units * kUnit;
    to[at] = from[at];
  }
  WV_NO_UNROLL
  for (std::uint32_t first = rank; first < units; first += kInFlight * threads) {
    Unit held[kInFlight];
    WV_UNROLL
    for (std::uint32_t i = 0; i < kInFlight; ++i) {
      held[i] = {};
      if (first + i * threads >= units) continue;
      held[i] = reinterpret_cast<const Unit*>(from + head)[first + i * threads];
    }
    WV_UNROLL
    for (std::uint32_t i = 0; i < kInFlight; ++i) {
      if (first + i * threads >= units) continue;
      reinterpret_cast<Unit*>(to + head)[first + i * threads] = held[i];
    }
  }
}

#endif

/// Thread `rank` of `threads` copies its share, at any length and alignment.
template <class = void>  // So that only code that posts has a copy.
WV_HOST_DEVICE WV_OUT_OF_LINE void copy_across([[maybe_unused]] std::uint32_t rank,
                                               [[maybe_unused]] std::uint32_t threads, Word to,
                                               Word from, std::uint32_t size) {
#ifdef __CUDA_ARCH__
  if ((to ^ from) % 16 == 0) {
    copy_in_units<WordPair, 8>(rank, threads, at_address(to), at_address(from), size);
  } else if ((to ^ from) % 4 == 0) {
    copy_in_units<std::uint32_t, 8>(rank, threads, at_address(to), at_address(from), size);
  } else {
    copy_in_units<std::uint8_t, 8>(rank, threads, at_address(to), at_address(from), size);
  }
#else
  std::memcpy(at_address(to), at_address(from), size);
#endif
}

/// How long an operation of this size waits for the NIC to finish those before it, in nanoseconds.
/// That is longer than the NIC would take over it, so a flow of long ones finds its way back.
WV_HOST_DEVICE constexpr Word patience_for(std::uint32_t size) {
  return size > kBufferPayload ? 50'000 + size / 2 : 0;
}

/// Whether the first `posted` operations have completed, or do so within `patience`.
template <class = void>
WV_HOST_DEVICE WV_OUT_OF_LINE bool catch_up(QueueState* state, const QueueHost* host, Word posted,
                                            Word patience) {
  for (const Word start = nanoseconds_now();; pause_for(200)) {
    refresh(state->completed, &host->completed);
    const Word completed = acquire(&state->completed.value);
    if (failure_in(completed) != Status::ok) return false;
    if (completed >= completion_word(posted)) return true;
    if (nanoseconds_now() - start >= patience) return false;
  }
}

/// One thread's stay in the regions that an operation names.
class Passage {
 public:
  /// What needs the peer's NIC never goes directly.
  WV_HOST_DEVICE static constexpr bool suits(const Descriptor& operation) {
    return operation.kind == DescriptorKind::operation &&
           operation.operation != OperationKind::send && !operation.has_immediate &&
           (operation.size != 0 || operation.signal_action != SignalAction::none);
  }

  /// Makes the checks of both NICs. All its loads travel together, so none is conditional.
  /// `leave` must follow, whatever this returns.
  WV_HOST_DEVICE WV_INLINE bool enter(const QueueHandle& queue, const Descriptor& operation,
                                      Word patience) {
    const bool moves = operation.size != 0;
    const bool signals = operation.signal_action != SignalAction::none;
    const bool writes = operation.operation == OperationKind::write;
    Place data(*queue.direct, operation.remote_key, moves);
    Place signal(*queue.direct, operation.signal_key, signals);
    const OwnRegion& own = queue.direct->own[operation.local_key % kTablePlaces];
    const Word own_permit = peek_credit(&own.permit);
    const WordPair own_range = peek_pair(&own.address);
    const Word posted = peek(&queue.state->posted);
    const Word completed = peek_credit(&queue.state->completed.value);

    const Access right = writes                                       ? Access::remote_write
                         : operation.operation == OperationKind::read ? Access::remote_read
                                                                      : Access::remote_atomic;
    const Access signal_right =
        operation.signal_action == SignalAction::add ? Access::remote_atomic : Access::remote_write;
    const bool uses_own = moves && !operation.is_inline && !operation.discards_result;
    const bool own_is_good =
        permits(own_permit,
                permit(operation.local_key, writes ? Access::none : Access::local_write)) &
        holds(own_range, operation.local_address, operation.size);
    const bool allowed = (!uses_own | own_is_good) &
                         (!moves | data.admits(permit(operation.remote_key, right),
                                               operation.remote_address, operation.size)) &
                         (!signals | signal.admits(permit(operation.signal_key, signal_right),
                                                   operation.signal_address, 8));
    remote_ = data.map(operation.remote_address);
    signal_ = signal.map(operation.signal_address);
    data_left_ = moves ? data.exit() : nullptr;
    signal_left_ = signals ? signal.exit() : nullptr;
    far_ = (((moves ? data.door : 0) | (signals ? signal.door : 0) | (uses_own ? own_permit : 0)) &
            kPermitFar) != 0;
    if (WV_RARELY(completed != completion_word(posted))) {
      return allowed && catch_up(queue.state, queue.host, posted, patience);
    }
    return allowed;
  }

  /// Where the operation's remote bytes are mapped.
  WV_HOST_DEVICE Word remote() const { return remote_; }

  WV_HOST_DEVICE WV_INLINE void fence() const {
    if (far_) {
      release_to_host();
    } else {
      release_to_gpu();
    }
  }

  WV_HOST_DEVICE WV_INLINE void signal(SignalAction action, Word value) const {
    if (action == SignalAction::add) {
      add_to_shared(at_address<Word>(signal_), value);
    } else {
      publish(at_address<Word>(signal_), value);
    }
  }

  /// After a fence, if anything was done.
  WV_HOST_DEVICE WV_INLINE void leave() const {
    if (data_left_ != nullptr) add_to(data_left_, kOneVisit);
    if (signal_left_ != nullptr) add_to(signal_left_, kOneVisit);
  }

 private:
  WV_HOST_DEVICE static bool holds(WordPair range, Word address, Word size) {
    const Word offset = address - range.low;
    return (offset <= range.high) & (size <= range.high - offset);
  }

  struct Place {
    WV_HOST_DEVICE WV_INLINE Place(DirectTable& table, std::uint32_t key, bool visits)
        : region(table.peers[key % kTablePlaces]),
          door(add_to(&region.door, visits ? kOneVisit : 0)),
          range(peek_pair(&region.address)),
          mapped(peek(&region.mapped)) {}

    WV_HOST_DEVICE bool admits(Word wanted, Word address, Word size) const {
      return permits(door, wanted) & holds(range, address, size);
    }
    WV_HOST_DEVICE Word map(Word address) const { return address - range.low + mapped; }
    WV_HOST_DEVICE Word* exit() const { return (door & kPermitOpen) != 0 ? &region.left : nullptr; }

    MappedRegion& region;
    Word door;
    WordPair range;
    Word mapped;
  };

  Word remote_ = 0;
  Word signal_ = 0;
  Word* data_left_ = nullptr;
  Word* signal_left_ = nullptr;
  bool far_ = false;
};

/// Such a write lands whole, and follows everything before it.
WV_HOST_DEVICE constexpr bool writes_one_word(const Descriptor& operation) {
  return operation.operation == OperationKind::write && operation.size == 8 &&
         operation.remote_address % 8 == 0;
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

/// Carries the operation out, or else does nothing and returns false. The queue has a table.
template <class Group>
WV_HOST_DEVICE WV_INLINE bool post_directly(const Group& group, const QueueHandle& queue,
                                            const Descriptor& operation, Word patience) {
  // Less than a warp copies more slowly than the NIC.
  const bool too_long = WV_ON_GPU_ELSE(group.size() < 32, false) && operation.size > kBufferPayload;
  if (!Passage::suits(operation) || too_long) return false;
  const bool reads = operation.operation == OperationKind::read;
  const bool writes = operation.operation == OperationKind::write;
  const bool one_word = writes_one_word(operation);
  const bool copies = operation.size != 0 && (reads || (writes && !one_word));
  group.sync();  // Any thread of the group may have written the source.
  Passage passage;
  bool admitted = false;
  if (group.rank() == 0) {
    // The source's word travels with the checks. Any safe word stands in for one that cannot.
    const bool early = one_word && operation.carriage == Carriage::embedded && !operation.fence &&
                       operation.local_address % 8 == 0;
    const Word* source = early ? at_address<Word>(operation.local_address) : &queue.state->received;
    Word word = 0;
    WV_ON_GPU_ELSE(word = *source, early ? std::memcpy(&word, source, sizeof word) : nullptr);
    admitted = passage.enter(queue, operation, patience);
    if (admitted && early) {
      publish(at_address<Word>(passage.remote()), word);
    } else if (admitted && operation.size != 0) {
      // It hands over what came before an atomic, and keeps a read from a stale cache line.
      if (!writes || operation.fence) passage.fence();
      if (!copies) act_on_word(operation, at_address<Word>(passage.remote()));
    }
    if (!admitted) passage.leave();
  }
  const Word remote = group.share(group.team().broadcast(!admitted ? 0
                                                         : copies  ? passage.remote()
                                                                   : 1));
  if (remote == 0) return false;
  if (copies) {
    copy_across(group.rank(), group.size(), reads ? operation.local_address : remote,
                reads ? remote : operation.local_address, operation.size);
    group.sync();
  }
  if (group.rank() == 0) {
    passage.fence();
    if (operation.signal_action != SignalAction::none) {
      passage.signal(operation.signal_action, operation.signal_value);
      passage.fence();
    }
    passage.leave();
  }
  group.sync();
  return true;
}

}  // namespace wv::detail
