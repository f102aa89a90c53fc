// The port's end of a receive queue: a ring of entries, and a ring of bytes in which packets lie
// end to end, so that small ones share cache lines and a jumbo frame needs no special room.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

#include "packets/port_memory.hpp"

namespace wv::packets {

class ReceiveQueue {
 public:
  ReceiveQueue(PortMemory& memory, std::uint32_t depth, std::uint64_t size)
      : end(memory),
        mask_(std::bit_ceil(depth) - 1),
        size_(size / kAlignment * kAlignment),
        news_(memory.allocate<detail::RingNews>()),
        entries_(memory.allocate<detail::ReceivedEntry>(mask_ + 1)),
        released_(memory.allocate<detail::Word>(mask_ + 1)),
        bytes_(memory.allocate<std::byte>(size_ + detail::kWarmedBytes)),
        ends_(mask_ + 1) {}

  detail::ReceiveHandle handle(const detail::PacketEnd& reader, LinkType link) const {
    return {reader, news_, {entries_, bytes_, released_, mask_, link}};
  }

  /// False if there is no room. Readers see it after `announce`.
  bool push(const Packet& packet, std::uint32_t rule) {
    const std::uint64_t room =
        (detail::kFrameOffset + packet.length + kAlignment - 1) / kAlignment * kAlignment;
    const std::uint64_t skipped = offset_ + room > size_ ? size_ - offset_ : 0;
    if (!fits(skipped + room)) {
      reclaim();
      if (!fits(skipped + room)) return false;
    }
    if (offset_ + room > size_) offset_ = 0;
    if (head_ == announced_ >> detail::kRingShift) latest_ = offset_;
    const auto at = static_cast<std::uint32_t>(offset_ + detail::kFrameOffset);
    std::memcpy(bytes_ + at, packet.data, packet.length);
    entries_[head_ & mask_] = {packet.timestamp, at, packet.length, packet.wire_length, rule};
    offset_ += room;
    written_ += skipped + room;
    ends_[head_++ & mask_] = written_;
    received.add(1);
    received_bytes.add(packet.wire_length);
    return true;
  }

  /// It looks for releases only when that could matter, since each look is a cache miss.
  void announce(bool closed = false) {
    if (is_crowded()) reclaim();
    const detail::Word progress = head_ << detail::kRingShift |
                                  (is_crowded() ? detail::kRingCrowded : 0) |
                                  (closed ? detail::kRingClosed : 0);
    if (progress == announced_) return;
    detail::publish_pair(&news_->progress, {progress, latest_});
    announced_ = progress;
    // The next packet should not wait for memory that was last used a lap ago.
    __builtin_prefetch(bytes_ + offset_ + detail::kWarmedBytes, 1);
    __builtin_prefetch(bytes_ + offset_ + detail::kWarmedBytes / 2, 1);
    __builtin_prefetch(&entries_[(head_ + 1) & mask_], 1);
    __builtin_prefetch(&ends_[head_ & mask_], 1);
  }

  QueueEnd end;
  Count received;
  Count received_bytes;
  Count dropped;

 private:
  static constexpr std::uint64_t kAlignment = 16;

  bool fits(std::uint64_t bytes) const {
    return head_ - tail_ <= mask_ && written_ + bytes - freed_ <= size_;
  }
  bool is_crowded() const {
    return 2 * (head_ - tail_) > mask_ + 1 || 2 * (written_ - freed_) > size_;
  }

  void reclaim() {
    while (tail_ != head_) {
      const detail::Word after = detail::acquire(&released_[tail_ & mask_]);
      if (after <= tail_ || after > head_) return;
      freed_ = ends_[(after - 1) & mask_];
      tail_ = after;
    }
  }

  std::uint32_t mask_;
  std::uint64_t size_;
  detail::RingNews* news_;
  detail::ReceivedEntry* entries_;
  detail::Word* released_;
  std::byte* bytes_;
  std::vector<std::uint64_t> ends_;  ///< `written_` after each packet.

  std::uint64_t head_ = 0;  ///< Packets, as is the next.
  std::uint64_t tail_ = 0;
  std::uint64_t written_ = 0;  ///< Bytes, as is the next.
  std::uint64_t freed_ = 0;
  std::uint64_t offset_ = 0;
  detail::Word latest_ = 0;
  detail::Word announced_ = 0;
};

}  // namespace wv::packets
