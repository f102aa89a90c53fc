// Handing batches from one kernel to another, or to or from the CPU, without copying packets.
// Scopes are as in packet_receiver.hpp.
#pragma once

#include <cstdint>

#include "warpverbs/packet_receiver.hpp"

namespace wv {

/// What `BatchRing::pop` gives. Whoever pops a batch releases it, or pushes it on.
struct Handoff {
  Status status = Status::closed;
  PacketBatch batch;
  std::uint64_t note = 0;
};

namespace detail {

struct alignas(128) HandoffSlot {
  Word turn;  ///< Twice the lap, plus one while it is full.
  Handoff handoff;
};

struct HandoffHandle {
  PacketEnd from;  ///< The word of each end is its next position.
  PacketEnd to;
  HandoffSlot* slots = nullptr;
  Word* closed = nullptr;
  std::uint32_t depth = 0;
};

}  // namespace detail

/// A first-in, first-out ring from `PacketPort::create_ring`. Pass it by value. Any number of
/// scopes may push and pop at once. Two kernels that wait for each other must both fit on the GPU,
/// in different streams, and both be loaded before either starts, as `cudaFuncGetAttributes` does.
class BatchRing {
 public:
  /// A handle to no ring, on which every call reports `Status::closed`.
  BatchRing() = default;
  WV_HOST_DEVICE explicit BatchRing(const detail::HandoffHandle& handle) : handle_(handle) {}

  /// Waits for room. Whoever pops it sees all that this scope wrote before. The batch may be empty,
  /// to pass only the note. Unless this gives `ok`, the batch is still the caller's.
  template <class Scope>
  WV_HOST_DEVICE Status push(const Scope& scope, const PacketBatch& batch, std::uint64_t note = 0,
                             Timeout timeout = {}) const {
    const auto group = detail::group_of(scope);
    const detail::Grant grant =
        detail::wait_for_grant(group, handle_.from, timeout, Take{handle_, handle_.from.word, 0});
    if (grant.status != Status::ok) return grant.status;
    detail::HandoffSlot& slot = handle_.slots[grant.first];
    if (group.rank() == 0) slot.handoff = {Status::ok, batch, note};
    detail::hand_over(group, &slot.turn, grant.hint + 1);
    return Status::ok;
  }

  /// Waits for a batch. The status is `closed` once the ring is closed and empty.
  template <class Scope>
  WV_HOST_DEVICE Handoff pop(const Scope& scope, Timeout timeout = {}) const {
    const auto group = detail::group_of(scope);
    const detail::Grant grant =
        detail::wait_for_grant(group, handle_.to, timeout, Take{handle_, handle_.to.word, 1});
    if (grant.status != Status::ok) return {grant.status, {}, 0};
    detail::HandoffSlot& slot = handle_.slots[grant.first];
    const Handoff handoff = slot.handoff;
    detail::hand_over(group, &slot.turn, grant.hint + 1);
    return handoff;
  }

  /// From any kernel or CPU thread, once every push has returned. Later pushes give `closed`.
  template <class Scope>
  WV_HOST_DEVICE void close(const Scope& scope) const {
    if (handle_.closed != nullptr) detail::hand_over(detail::group_of(scope), handle_.closed, 1);
  }

 private:
  struct Take {
    WV_HOST_DEVICE WV_INLINE detail::Grant operator()(detail::Patience /*patience*/) const {
      using namespace detail;
      const bool closed = acquire(ring.closed) != 0;
      if (closed && full == 0) return {Status::closed};
      for (;;) {  // It goes round again only after another scope's success.
        const Word position = peek(next);
        const Word wanted = position / ring.depth * 2 + full;
        const Word turn = acquire(&ring.slots[position % ring.depth].turn);
        if (turn < wanted) return {closed ? Status::closed : Status::pending};
        if (turn == wanted && swap_if(next, position, position + 1) == position) {
          return {Status::ok, 1, position % ring.depth, turn};
        }
      }
    }

    const detail::HandoffHandle& ring;
    detail::Word* next;
    detail::Word full;
  };

  detail::HandoffHandle handle_;
};

}  // namespace wv
