// Sending frames, from a kernel or a CPU thread. Scopes are as in packet_receiver.hpp.
//
// A frame begins with the header that `PacketPortInfo::link` names. Its `time` is in nanoseconds
// since 1970, like a packet's timestamp; zero or a time that has passed means at once. A queue's
// frames leave in order, so one that waits for its time holds up those behind it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "warpverbs/detail/copy.hpp"
#include "warpverbs/detail/packet_wait.hpp"

namespace wv {

/// A run of slots from `PacketSender::reserve`, to build frames in. Fill them from any threads of
/// the scope, then commit once. Do not wait in between, or return without committing: the queue's
/// later frames line up behind the run.
class SendBatch {
 public:
  /// Not `ok` if no slots were reserved; `size()` is then zero.
  WV_HOST_DEVICE Status status() const { return grant_.status; }
  WV_HOST_DEVICE std::uint32_t size() const { return grant_.count; }
  /// The bytes in a slot.
  WV_HOST_DEVICE std::uint32_t capacity() const { return area_.capacity; }

  /// Slot `index`, which holds old bytes; null past `size()`. Offset 42 is aligned to 16.
  WV_HOST_DEVICE std::byte* frame(std::uint32_t index) const {
    return index < size() ? slot(index) + detail::kFrameOffset : nullptr;
  }

  /// From one thread: says that slot `index` holds a frame. A slot that is not set sends nothing,
  /// and neither does one for which this gives `out_of_range` or `too_large`.
  WV_HOST_DEVICE Status set(std::uint32_t index, std::uint32_t length,
                            std::uint64_t time = 0) const {
    if (index >= size()) return Status::out_of_range;
    if (length > capacity()) return Status::too_large;
    area_.entries[place(index)] = {time, detail::kFrameOffset, length};
    return Status::ok;
  }

  /// Hands the run to the port, and returns `status()`. It never waits.
  template <class Scope>
  WV_HOST_DEVICE Status commit(const Scope& scope) const {
    if (size() != 0) {
      detail::hand_over(detail::group_of(scope), &area_.committed[place(0)], grant_.first + size());
    }
    return status();
  }

 private:
  friend class PacketSender;
  WV_HOST_DEVICE SendBatch(const detail::SendArea& area, const detail::Grant& grant)
      : area_(area), grant_(grant) {}

  WV_HOST_DEVICE std::size_t place(std::uint32_t index) const {
    return (grant_.first + index) & area_.mask;
  }
  WV_HOST_DEVICE std::byte* slot(std::uint32_t index) const {
    return area_.slots + place(index) * area_.stride;
  }

  detail::SendArea area_;
  detail::Grant grant_;
};

/// A transmit queue, from `PacketPort::sender`. Pass it by value. Any number of scopes may send at
/// once. A call that gives `timeout` has taken no slot, and can be made again.
class PacketSender {
 public:
  /// A handle to no queue, on which every call reports `Status::closed`.
  PacketSender() = default;
  WV_HOST_DEVICE explicit PacketSender(const detail::SendHandle& handle) : handle_(handle) {}

  /// Copies one frame, from memory that all the scope's threads can read, waiting for room.
  template <class Scope>
  WV_HOST_DEVICE Status send(const Scope& scope, const void* frame, std::uint32_t length,
                             std::uint64_t time = 0, Timeout timeout = {}) const {
    if (handle_.news == nullptr) return Status::closed;
    if (length == 0) return Status::invalid_argument;
    if (length > handle_.area.capacity) return Status::too_large;
    const SendBatch batch = reserve(scope, 1, timeout);
    if (batch.status() != Status::ok) return batch.status();
    const auto group = detail::group_of(scope);
    const auto from = reinterpret_cast<detail::Word>(frame);
    const auto offset = static_cast<std::uint32_t>(from % 16);  // So that the copy is a wide one.
    detail::copy_across(group.rank(), group.size(),
                        reinterpret_cast<detail::Word>(batch.slot(0) + offset), from, length);
    if (group.rank() == 0) handle_.area.entries[batch.place(0)] = {time, offset, length};
    return batch.commit(scope);
  }

  /// Waits for `count` slots: from 1 to the queue's depth, or it gives `invalid_argument`.
  template <class Scope>
  WV_HOST_DEVICE SendBatch reserve(const Scope& scope, std::uint32_t count,
                                   Timeout timeout = {}) const {
    if (handle_.news != nullptr && count - 1 > handle_.area.mask) {
      return {handle_.area, {Status::invalid_argument}};
    }
    const Reserve attempt{handle_.end.word, handle_.news, handle_.area.mask + 1, count};
    return {handle_.area,
            detail::wait_for_grant(detail::group_of(scope), handle_.end, timeout, attempt)};
  }

  /// Waits until the operating system has taken, or refused, all that was reserved before the call.
  /// `PacketPort::counters` says which.
  template <class Scope>
  WV_HOST_DEVICE Status flush(const Scope& scope, Timeout timeout = {}) const {
    if (const Status status = detail::check_end(handle_.end); status != Status::ok) return status;
    const auto group = detail::group_of(scope);
    const Drain attempt{handle_.news, detail::peek(handle_.end.word)};
    return detail::wait_for_grant(group, handle_.end, timeout, attempt).status;
  }

 private:
  struct Reserve {
    WV_HOST_DEVICE WV_INLINE detail::Grant operator()(detail::Patience /*patience*/) const {
      using namespace detail;
      const Word progress = acquire(&news->progress);
      if ((progress & kRingClosed) != 0) return {Status::closed};
      // Each failure is another's success, so this ends within one lap of the ring.
      for (Word first = peek(reserved); first + count <= (progress >> kRingShift) + depth;) {
        const Word found = swap_if(reserved, first, first + count);
        if (found == first) return {Status::ok, count, first};
        first = found;
      }
      return {};
    }

    detail::Word* reserved;
    const detail::RingNews* news;
    std::uint32_t depth;
    std::uint32_t count;
  };

  struct Drain {
    WV_HOST_DEVICE detail::Grant operator()(detail::Patience /*patience*/) const {
      const detail::Word progress = detail::acquire(&news->progress);
      if (progress >> detail::kRingShift >= target) return {Status::ok};
      return {(progress & detail::kRingClosed) != 0 ? Status::closed : Status::pending};
    }

    const detail::RingNews* news;
    detail::Word target;
  };

  detail::SendHandle handle_;
};

}  // namespace wv
