#include "packets/send_queue.hpp"

#include <array>
#include <bit>

namespace wv::packets {

SendQueue::SendQueue(PortMemory& memory, std::uint32_t depth, std::uint32_t frame_size)
    : end(memory), news_(memory.allocate<detail::RingNews>()) {
  depth = std::bit_ceil(depth);
  area_ = {.entries = memory.allocate<detail::SendEntry>(depth),
           .slots = memory.allocate<std::byte>(std::size_t{depth} * stride_for(frame_size)),
           .committed = memory.allocate<detail::Word>(depth),
           .mask = depth - 1,
           .stride = stride_for(frame_size),
           .capacity = frame_size};
}

void SendQueue::find_commits() {
  for (;;) {  // It ends within a lap, since no more can be reserved.
    const detail::Word after = detail::acquire(&area_.committed[committed_ & area_.mask]);
    if (after <= committed_ || after - next_ > area_.mask + 1) return;
    committed_ = after;
  }
}

bool SendQueue::serve(Source& source) {
  find_commits();
  due_ = 0;
  is_blocked_ = false;
  if (next_ == committed_) return false;
  const std::uint64_t now = wall_clock();
  const std::uint64_t first = next_;
  std::array<Packet, kBurst> frames;
  std::size_t count = 0;
  while (count < kBurst && next_ + count != committed_) {
    const detail::SendEntry frame = entry(next_ + count);
    const bool is_bad = frame.length > area_.capacity || frame.offset >= 16 ||
                        (frame.length != 0 && frame.time > now + kMaxSendDelay);
    if (frame.length == 0 || is_bad) {
      if (count != 0) break;
      failures.add(is_bad ? 1 : 0);
      entry(next_++).length = 0;
    } else if (frame.time > now) {
      due_ = frame.time;
      break;
    } else {
      const std::byte* slot = area_.slots + ((next_ + count) & area_.mask) * area_.stride;
      frames[count++] = {slot + frame.offset, frame.length, frame.length, frame.time};
    }
  }
  if (count != 0) {
    const Sent result = source.send(std::span(frames).first(count));
    sent.add(result.taken);
    failures.add(result.refused);
    for (std::size_t i = 0; i < result.taken + result.refused; ++i) entry(next_++).length = 0;
    is_blocked_ = result.taken + result.refused == 0;
  }
  if (next_ == first) return false;
  detail::publish(&news_->progress, next_ << detail::kRingShift);
  return true;
}

void SendQueue::close() {
  detail::publish(&news_->progress, next_ << detail::kRingShift | detail::kRingClosed);
}

void SendQueue::abandon() {
  find_commits();
  for (; next_ != committed_; ++next_) failures.add(entry(next_).length != 0 ? 1 : 0);
}

}  // namespace wv::packets
