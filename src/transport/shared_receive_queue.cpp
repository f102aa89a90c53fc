#include "transport/shared_receive_queue.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"

namespace wv::transport {

SharedReceiveQueue::SharedReceiveQueue(ProtectionDomain domain, std::uint32_t capacity,
                                       std::uint32_t max_segments)
    : domain_(domain), max_segments_(max_segments) {
  if (max_segments > kMaxSegments) {
    base::fail("a scatter list has at most {} entries, not {}", kMaxSegments, max_segments);
  }
  resize(capacity);
}

Status SharedReceiveQueue::post(const ReceiveRequest& request) {
  const std::span<const Segment> segments = request.local.segments;
  if (segments.size() > max_segments_) return Status::too_large;
  if (size_ == capacity()) return Status::pending;
  const std::size_t to = slot(size_++);
  entries_[to] = {request.id, static_cast<std::uint32_t>(segments.size())};
  std::ranges::copy(segments, segments_of(to));
  return Status::ok;
}

SharedReceiveQueue::Taken SharedReceiveQueue::take(TakenReceive& receive) {
  if (size_ == 0) return Taken::nothing;
  receive.id = entries_[head_].id;
  receive.count = entries_[head_].count;
  std::copy_n(segments_of(head_), receive.count, receive.segments.begin());
  head_ = slot(1);
  if (--size_ >= limit_) return Taken::one;
  limit_ = 0;
  return Taken::one_at_limit;
}

bool SharedReceiveQueue::resize(std::uint32_t capacity) {
  if (capacity < size_) return false;
  std::vector<Entry> entries(capacity);
  std::vector<Segment> segments(std::size_t{capacity} * max_segments_);
  for (std::size_t index = 0; index < size_; ++index) {
    entries[index] = entries_[slot(index)];
    std::copy_n(segments_of(slot(index)), max_segments_, segments.data() + index * max_segments_);
  }
  entries_ = std::move(entries);
  segments_ = std::move(segments);
  head_ = 0;
  return true;
}

}  // namespace wv::transport
