// Receiving packets, in a kernel or on a CPU thread.
//
// Calls take a *scope* first, as in device.hpp: `wv::Thread{}`, which is also the scope of a CPU
// thread, or a cooperative group. All its threads make the call together with the same arguments,
// and get the same result. In a kernel every wait also serves the GPU's RDMA queues, so give
// kernels `__launch_bounds__(threads)`.
#pragma once

#include <cstdint>

#include "warpverbs/detail/packet_wait.hpp"
#include "warpverbs/packet.hpp"

namespace wv {

/// Packets in order of arrival. Their bytes are in pinned memory until the batch is released, and
/// kernels and CPU threads can both read them, though not through `__ldg` or `const __restrict__`.
class PacketBatch {
 public:
  PacketBatch() = default;

  /// `ok` if there are packets. Otherwise `timeout`; `closed`, once the source has ended and all
  /// its packets are taken; or `invalid_argument`, for a count of zero or a call in the wrong
  /// place.
  WV_HOST_DEVICE Status status() const { return status_; }
  WV_HOST_DEVICE std::uint32_t size() const { return count_; }
  /// How many packets the queue received before these.
  WV_HOST_DEVICE std::uint64_t sequence() const { return first_; }

  /// From any one thread. Past `size()` it gives an empty packet.
  WV_HOST_DEVICE Packet operator[](std::uint32_t index) const {
    if (index >= count_) return {};
    const detail::ReceivedEntry entry = area_.entries[(first_ + index) & area_.mask];
    return {area_.bytes + entry.offset,
            entry.length,
            entry.wire_length,
            entry.timestamp,
            entry.rule,
            area_.link};
  }

  /// Gives the memory back. Call it once, from any kernel or CPU thread; it never waits. Batches
  /// may be released in any order, but the queue reuses memory only up to the oldest that is held.
  template <class Scope>
  WV_HOST_DEVICE void release(const Scope& scope) const {
    if (count_ == 0) return;
    detail::hand_over(detail::group_of(scope), &area_.released[first_ & area_.mask],
                      first_ + count_);
  }

 private:
  friend class PacketReceiver;
  WV_HOST_DEVICE PacketBatch(const detail::ReceiveArea& area, const detail::Grant& grant)
      : area_(area), first_(grant.first), count_(grant.count), status_(grant.status) {}

  detail::ReceiveArea area_;
  std::uint64_t first_ = 0;
  std::uint32_t count_ = 0;
  Status status_ = Status::closed;
};

/// A receive queue, from `PacketPort::receiver`. Pass it by value. Any number of scopes may receive
/// at once, and each packet goes to one of them.
class PacketReceiver {
 public:
  /// A handle to no queue, on which every call reports `Status::closed`.
  PacketReceiver() = default;
  WV_HOST_DEVICE explicit PacketReceiver(const detail::ReceiveHandle& handle) : handle_(handle) {}

  /// Waits for `count` packets. It returns fewer at the timeout, at the end of the source, or when
  /// the queue is half full. A timeout of zero only looks.
  template <class Scope>
  WV_HOST_DEVICE PacketBatch receive(const Scope& scope, std::uint32_t count,
                                     Timeout timeout = {}) const {
    return take(detail::group_of(scope), count, count, timeout);
  }

  /// Returns as soon as there are any packets, with at most `count`.
  template <class Scope>
  WV_HOST_DEVICE PacketBatch receive_some(const Scope& scope, std::uint32_t count,
                                          Timeout timeout = {}) const {
    return take(detail::group_of(scope), 1, count, timeout);
  }

 private:
  /// One thread at a time holds the gate and polls over the bus. So many waiters do not crowd the
  /// bus, and the one that sees a packet has claimed it already.
  struct Claim {
    WV_HOST_DEVICE WV_INLINE detail::Grant operator()(detail::Patience patience) const {
      using namespace detail;
      constexpr std::uint32_t kPolls = WV_ON_GPU_ELSE(kPollsInARow, 1);
      Word gate = peek(gate_word);
      if ((gate & 1) == 0) gate = set_bits(gate_word, 1);
      if ((gate & 1) != 0) return {};
      const Word first = gate >> 1;
      WordPair seen{};
      WV_NO_UNROLL
      for (std::uint32_t left = patience.can_stay ? kPolls : 1; left != 0; --left) {
        seen = acquire_pair(&news->progress);
        if (seen.low >> kRingShift != first || (seen.low & kRingClosed) != 0) break;
      }
      const Word ready = seen.low >> kRingShift > first ? (seen.low >> kRingShift) - first : 0;
      const bool enough =
          ready >= least || patience.overdue || (seen.low & (kRingClosed | kRingCrowded)) != 0;
      const auto count = static_cast<std::uint32_t>(!enough ? 0 : ready < most ? ready : most);
      publish(gate_word, (first + count) << 1);
      if (count != 0) return {Status::ok, count, first, seen.high};
      return {(seen.low & kRingClosed) != 0 ? Status::closed : Status::pending};
    }

    detail::Word* gate_word;
    const detail::RingNews* news;
    std::uint32_t least;
    std::uint32_t most;
  };

  template <class Group>
  WV_HOST_DEVICE WV_INLINE PacketBatch take(const Group& group, std::uint32_t least,
                                            std::uint32_t most, Timeout timeout) const {
    if (most == 0) return {handle_.area, {Status::invalid_argument}};
    const detail::Grant grant = detail::wait_for_grant(
        group, handle_.end, timeout, Claim{handle_.end.word, handle_.news, least, most});
    if (grant.count == 1 && group.rank() == 0) warm_cache(grant);
    return {handle_.area, grant};
  }

  /// A lone packet's entry and then each part of its headers would cost a trip over the bus. This
  /// makes those trips at once.
  WV_HOST_DEVICE WV_INLINE void warm_cache([[maybe_unused]] const detail::Grant& grant) const {
#ifdef __CUDA_ARCH__
    constexpr std::uint32_t kSector = 32;
    const detail::ReceivedEntry& entry = handle_.area.entries[grant.first & handle_.area.mask];
    std::uint32_t mixed = static_cast<std::uint32_t>(entry.timestamp) ^ entry.rule;
    WV_UNROLL
    for (std::uint32_t at = 0; at < detail::kWarmedBytes; at += kSector) {
      mixed ^= *reinterpret_cast<const std::uint32_t*>(handle_.area.bytes + grant.hint + at);
    }
    if (mixed == 0x5eed5eed) detail::pause_for(0);  // The compiler drops loads that have no use.
#endif
  }

  detail::ReceiveHandle handle_;
};

}  // namespace wv
