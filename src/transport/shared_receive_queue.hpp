#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "transport/work.hpp"
#include "warpverbs/limits.hpp"
#include "warpverbs/region.hpp"

namespace wv::transport {

/// A receive that has left its shared queue, with a scatter list of its own.
struct TakenReceive {
  std::uint64_t id;
  std::uint32_t count;
  std::array<Segment, kMaxSegments> segments;
};

/// Receives that several queue pairs draw on, each when a message for it begins. One thread at a
/// time: where the queue pairs or the poster run on different ones, derive from it, and put a lock
/// round `take` and round the other calls.
class SharedReceiveQueue {
 public:
  enum class Taken : std::uint8_t { nothing, one, one_at_limit };

  /// Its receives name regions of `domain`, whatever the queue pair's is. Throws `Error` for more
  /// than `kMaxSegments`.
  SharedReceiveQueue(ProtectionDomain domain, std::uint32_t capacity, std::uint32_t max_segments);
  SharedReceiveQueue(const SharedReceiveQueue&) = delete;
  SharedReceiveQueue& operator=(const SharedReceiveQueue&) = delete;
  virtual ~SharedReceiveQueue() = default;

  /// Copies the scatter list. Returns `ok`, `pending` when full, or `too_large` for a long list.
  Status post(const ReceiveRequest& request);
  virtual Taken take(TakenReceive& receive);

  /// The queue pair that leaves fewer than `limit` receives raises `Event::shared_limit`, and the
  /// limit goes back to zero.
  void arm(std::uint32_t limit) { limit_ = limit; }
  /// False, with no change, if the receives that are posted would not fit.
  bool resize(std::uint32_t capacity);

  ProtectionDomain domain() const { return domain_; }
  std::uint32_t capacity() const { return static_cast<std::uint32_t>(entries_.size()); }
  std::uint32_t size() const { return size_; }
  std::uint32_t limit() const { return limit_; }

 private:
  struct Entry {
    std::uint64_t id = 0;
    std::uint32_t count = 0;
  };
  std::size_t slot(std::size_t index) const { return (head_ + index) % entries_.size(); }
  Segment* segments_of(std::size_t slot) { return segments_.data() + slot * max_segments_; }

  const ProtectionDomain domain_;
  const std::uint32_t max_segments_;
  std::vector<Entry> entries_;
  std::vector<Segment> segments_;
  std::size_t head_ = 0;
  std::uint32_t size_ = 0;
  std::uint32_t limit_ = 0;
};

}  // namespace wv::transport
